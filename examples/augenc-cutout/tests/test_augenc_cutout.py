from augenc_cutout import Cutout

import augenc


def test_it_keeps_the_contract():
    augenc.assert_conforms(Cutout)
