# @package model
edge_embedding: false
