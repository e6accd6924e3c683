# @package model
type_nodes: false
