import numpy as np
import pytest

import unrain


def test_write_rejects_existing_output(tmp_path):
    (path := tmp_path / "a.png").write_bytes(b"original")
    with pytest.raises(unrain.OutputError, match="already exists \\(`overwrite`"):
        unrain.write(unrain.Picture(np.zeros((2, 2, 3), np.uint8)), path)
    assert path.read_bytes() == b"original"


def test_read_names_dump_parameter_for_headerless_file(tmp_path):
    (tmp_path / "a.raw").write_bytes(bytes(64))
    with pytest.raises(unrain.UnsupportedError, match="`dump`"):
        unrain.read(tmp_path / "a.raw")
