import pytest

import mxinspect


@pytest.fixture(scope="module")
def face_model(corpus):
    return mxinspect.load(corpus / "trained/mobilefacenet-y1")


@pytest.fixture(scope="module")
def faces(corpus):
    return sorted((corpus / "faces/aligned").glob("*/0.jpg"))[:6]
