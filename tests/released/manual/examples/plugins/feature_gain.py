from pydantic import Field

import augenc


class FeatureGain(augenc.Augmentation):
    """Scales the output of the backbone's first stage."""

    name = "feature_gain"
    stage = "feature"

    class Options(augenc.Options):
        most: float = Field(2.0, gt=1, description="The largest factor.")

    def sample(self, shape, rng):
        return {"log_gain": augenc.log_uniform(shape.batch, 1 / self.options.most, self.options.most, rng).log()}

    def apply(self, x, params):  # x: feature maps [B, C, ...]
        return x * augenc.per_sample(params["log_gain"].exp(), x)

    def acts_at(self, point):
        return point.stage == 1 and point.position == "output"

    def embedder(self, width):
        return augenc.embedders.Continuous("log_gain", width)
