# The manual's examples, for the suites that have what they need.

# blocks PAGE KIND..: the code blocks of those kinds in a page of the guide, in order.
blocks() { awk -v kinds=" ${*:2} " '/^```/ { inside = !inside && index(kinds, " " substr($0, 4) " "); next } inside' "$ROOT/docs/guide/$1.md"; }

# The files that the examples name.
example_files() {
    cp "$TESTDATA/shapes/model.onnx" .
    "$PYTHON" -m zipfile --extract "$TESTDATA/shapes/calibration.zip" photos
}
