defaults:
  - predict
  - /schema/suggest@_here_
  - _self_

count: 10  # the rows to pick
