import pytest
from augenc_audio.augmentations import augenc_augmentations

import augenc


@pytest.mark.parametrize("plugin", augenc_augmentations())
def test_it_keeps_the_contract(plugin):
    augenc.assert_conforms(plugin)
