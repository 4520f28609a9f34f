defaults:
  - /schema/suggest@_here_
  - predict
  - _self_

count: 10  # the rows to pick
