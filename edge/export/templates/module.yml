# Written by `edge export`.
name: @name@_edge
build:
  cmake: .
