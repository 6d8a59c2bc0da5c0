"""Solvers that see all the rows at once.

The rest of the area uses two modules:

- `least_squares` solves linear and ridge problems directly, and narrow lasso or non-negative ones.
- `iterative` minimises any loss plus a penalty, for the estimators and for SGD's second stage.

`iterative` runs `newton` for a smooth loss and `piecewise` for the others, until `duality`
proves that they are done. Both minimise a quadratic model at each step, and `steps` chooses how:

    |               | from the Hessian's matrix | from passes over the data |
    | no L1 penalty | `direct`                  | `conjugate_gradients`     |
    | L1, positive  | `active_set`              | `coordinate_descent`      |

Nothing here knows of estimators or of `_sgd`.
"""
