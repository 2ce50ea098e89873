"""A rival: nearest neighbours on each channel's spectrum."""

import numpy as np
from pydantic import Field
from sklearn.neighbors import KNeighborsClassifier

import augenc


class NearestNeighbours(augenc.Rival):
    """A vote of the windows with the most similar spectra."""

    name = "nearest_neighbours"
    modalities = {"sensor"}

    class Options(augenc.Options):
        k: int = Field(5, ge=1, description="How many vote.")

    def features(self, inputs):
        spectra = np.abs(np.fft.rfft(inputs, axis=1))  # inputs are [B, T, C]
        return np.log1p(spectra).reshape(len(inputs), -1)

    def fit(self, features, labels, folds):
        self.model = KNeighborsClassifier(min(self.options.k, len(labels))).fit(features, labels)

    def predict(self, features):
        return self.model.predict_proba(features)
