# @package model
# The control of a sweep over ablations.
{}
