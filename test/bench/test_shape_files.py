import pytest

from ridgeline.bench.shape_files import read_shape_file
from ridgeline.errors import RidgelineError
from ridgeline.measure.operators.gemm import Gemm


def read(tmp_path, data):
    path = tmp_path / "shapes.csv"
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return [Gemm.of(shape) for shape in read_shape_file(path, Gemm)]


@pytest.mark.parametrize(
    "data",
    [
        "M,N,K\n1,4096,64\n",
        "\ufeffm;n;k\r\n1;4,096;64\r\n",
        "M,N,K\r1,4096,64",
        'Layers, März\n\n k , Note, M ,n\n,,,\n64,"a, b",1,"4,096"\n\n'.encode("cp1252"),
        "M\tN\tK\n1\t4\u202f096\t64\n".encode("utf-16"),
        "sep=;\nM;N;K;;\n1,0;4,096E+03;64.00;;\n# the end\n",
        "M,N,K,Bias\n1,4096,64,\nM,N,K,Bias\n",
    ],
)
def test_spreadsheet_spellings(tmp_path, data):
    assert read(tmp_path, data) == [Gemm(m=1, n=4096, k=64)]


def test_further_columns(tmp_path):
    assert read(tmp_path, "M,N,K,Bias,Precision\n1,2,3,2,BF16\n1,2,3,0.0,\n") == [
        Gemm(m=1, n=2, k=3, precision="bf16", epilogue="bias"),
        Gemm(m=1, n=2, k=3),
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "no header row with the columns M, N, K"),
        ("1,2,3\n", "no header row"),
        (b"PK\x03\x04", "save it as CSV"),
        ("M,N,K\n", "no shapes"),
        ("M,N,K,m\n1,2,3,4\n", ":1: there are two m columns"),
        ("M,N,K\n\n1,4,096,64\n", ":3: more cells than columns"),
        ("M,N,K,Bias\n1,4,096,64\n", ":2: k is 096, which looks like the end of a number"),
        ("M;N;K\n1;4.096;64\n", ":2: n is 4.096, which is ambiguous"),
        ("M,N,K\n1,2.5,3\n", ":2: n must be a whole number"),
        ("M,N,K\n#REF!,2,3\n", ":2: m must be a whole number"),
        ("M,N,K,Bias\n1,2,3,n/a\n", ":2: bias must be a length"),
        ("M,N,K\n1,2\n", ":2: k is empty"),
    ],
)
def test_errors_name_the_cause(tmp_path, data, message):
    with pytest.raises(RidgelineError, match=message):
        read(tmp_path, data)
