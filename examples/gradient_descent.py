"""Softmax regression by gradient descent: per sample, in mini-batches and on the full batch."""

import matplotlib.pyplot as plt
import numpy as np

from fastinfer.information import log_loss
from fastinfer.learning import SGDClassifier, split

rng = np.random.default_rng(0)
y = rng.integers(3, size=5000)
X = 0.4 * rng.standard_normal((3, 20))[y] + rng.standard_normal((len(y), 20))
train, validation, (X_test, y_test) = split(X, y, rng=0)

figure, ax = plt.subplots(figsize=(7.5, 4.8), layout="constrained")
for name, batch_size in {"Per sample": 1, "Batches of 70": 70, "Full batch": None}.items():
    model = SGDClassifier(
        batch_size=batch_size,
        learning_rate="constant",
        eta0=0.05,
        max_iter=40,
        tol=None,
        random_state=0,
    ).fit(*train, validation=validation)
    tested = log_loss(y_test, model.predict_proba(X_test))
    ax.plot(range(1, 41), model.validation_loss_curve_, label=f"{name}: test loss {tested:.3f}")
ax.set(xlabel="Epoch", ylabel="Validation loss (nats)", title="One step size, three batch sizes")
ax.legend()
figure.savefig("gradient_descent.png", dpi=110)
