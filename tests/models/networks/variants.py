"""Networks and autoencoders for the contract suite."""

from posterity.models import Autoencoder, NeuralNetwork

VARIANTS = [
    NeuralNetwork("y ~ a + g", task="classification", hidden=(3, 2), activation="relu", epochs=50),
    Autoencoder(("a", "b", "y"), components=4, sparsity=0.5, corruption=0.1, epochs=50),
]
SLOW_VARIANTS = [
    NeuralNetwork("y ~ a", hidden=3, activation="sigmoid", noise_sd=2, dropout=0.1, epochs=50),
]
