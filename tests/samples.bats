#!/usr/bin/env bats
# Samples in each form that users save them, read through plan-run by models that pass their inputs through.
load helpers

setup_file() {
    cd "$BATS_FILE_TMPDIR" || return
    "$PYTHON" "$ROOT/tests/samples/fixtures.py"
    for model in *.onnx; do plan-build --target cpu "$model" -o "${model%.onnx}.plan" >/dev/null 2>&1; done
    plan-run free.plan --data x.npy -o reference.npz >/dev/null 2>&1
}

setup() {
    cd "$BATS_FILE_TMPDIR" || return
    result=$BATS_TEST_TMPDIR/result.npz
}

# is PYTHON: fails unless the expression is true of `y`, the arrays in the result.
is() { "$PYTHON" -c "import sys, numpy as np; y = np.load(sys.argv[1]); assert ($1), dict(y)" "$result"; }

# gives_reference PLAN DATA [OPTION..]
gives_reference() {
    plan-run "$1" --data "${@:2}" -o "$result"
    cmp "$result" reference.npz
}

# refuses PLAN DATA PART..: the run fails with a message that has each part, and writes nothing.
refuses() {
    run -1 --separate-stderr plan-run "$1" --data "$2" ${image:+--image "$image"} -o "$result"
    contains "$stderr" "${@:3}"
    [[ ! -e $result ]]
}

@test "outputs are an .npz that NumPy reads, keyed by output name" {
    result=reference.npz is "list(y) == ['x_out'] and y['x_out'].dtype == 'f4' and (y['x_out'] == np.load('x.npy')).all()"
    plan-run odd.plan --data odd.npz -o "$result"
    is "list(y['größe/a b:0_out']) == [-1.75, -1.5]"
}

@test "compressed, Fortran-order, float64 and big-endian arrays, JSON Lines and folders all give the same result" {
    for data in same/*; do gives_reference free.plan "$data"; done
}

@test "large arrays are streamed in either order, beside others that are not wanted" {
    for data in blocks/*; do
        plan-run block.plan --data "$data" --batch 2 -o "$result"
        is "np.array_equal(y['x_out'], np.load('block.npy'))"
    done
}

@test "a model may have more inputs and outputs than a process may open files" {
    ulimit -n 50
    for data in many.npz many; do
        plan-run many.plan --data $data --batch 1 -o "$result"
        is "all(list(y[f'x{i}_out']) == [i, -i] for i in range(200))"
    done
}

@test "each type is converted to each other one as NumPy converts it" {
    enter_scratch
    "$PYTHON" "$ROOT/tests/samples/conversions.py"
}

@test "a sample that cannot be read is never left out unseen" {
    image=plain refuses small.plan mixed "2.bmp" "neither a JPEG nor a PNG"
    for extension in ppm pgm jp2 tga; do
        image=plain refuses small.plan <(tar -c mixed/* --transform "s/bmp/$extension/") "2.$extension" "neither"
    done
    run -0 plan-run free.plan --data "same/rows of x" -o "$BATS_TEST_TMPDIR/other.npz"
    contains "$output" "passed over 2 files" "README.txt"
    ln x.npy "$BATS_TEST_TMPDIR/again.npy" && ln -s x.npy "$BATS_TEST_TMPDIR/soft.npy"
    for link in again soft; do
        refuses free.plan <(tar -c x.npy -C "$BATS_TEST_TMPDIR" $link.npy) "$link.npy: it is a link" "--dereference"
    done
}

@test "tar and zip archives work, compressed, nested and as streams" {
    local scratch=$BATS_TEST_TMPDIR
    tar -C same --sort=name -czf "$scratch/case.tgz" case
    tar -C same -cf "$scratch/npz.tar" compressed.npz
    (cd same && zip -q "$scratch/rows.zip" "rows of x"/{1..10}.npy "rows of x"/{.DS_Store,._1.npy,README.txt})
    tar -C "$scratch" -cf "$scratch/nested.tar" rows.zip
    gzip <same/rows.jsonl >"$scratch/rows.jsonl.gz"
    for data in "$scratch"/{case.tgz,npz.tar,rows.zip,nested.tar,rows.jsonl.gz} x.npy same/{compressed.npz,windows.jsonl}; do
        gives_reference free.plan "$data"
        gives_reference free.plan <(cat "$data")
    done
    gives_reference free.plan - <x.npy
}

@test "every array of a file or a pipe is read, and every tar of several" {
    gives_reference free.plan - < <(cat "same/rows of x"/{1..10}.npy)
    cat "same/rows of x"/{1..10}.npy >"$BATS_TEST_TMPDIR/appended.npy"
    gives_reference free.plan "$BATS_TEST_TMPDIR/appended.npy"
    gives_reference free.plan <(tar -c "same/rows of x"/{1..3}.npy && tar -c "same/rows of x"/{4..10}.npy)
}

@test "files that were joined and cannot be told apart, and a tar that is cut between members, are errors" {
    refuses free.plan <(cat same/named.npz same/named.npz) "one .npz or zip file after another"
    refuses free.plan <(cat x.npy same/rows.jsonl) "does not start as a .npy file does"
    image=plain refuses small.plan <(cat tiny.png tiny.png) "one image after another"
    refuses free.plan <(tar -c "same/rows of x"/{1..10}.npy | head -c 3072) "cut short"
    refuses free.plan <(tar -c "same/rows of x"/{1..10}.npy | head -c 3072 | gzip) "cut short"
    cp -r text-files "$BATS_TEST_TMPDIR" && cat text-files/ids.npy >>"$BATS_TEST_TMPDIR/text-files/ids.npy"
    refuses text.plan "$BATS_TEST_TMPDIR/text-files" "more than one array"
}

@test "labels beside the samples do not run as a sample" {
    refuses free.plan labelled/unnamed "images.npy" "classes.npy" "not both samples"
    for data in labelled/{named,beside}; do gives_reference free.plan "$data"; done
    gives_reference free.plan <(tar -c --sort=name labelled/named)
}

@test "a longer first axis is cut into batches, and the padding of the last one is not in the outputs" {
    run -0 gives_reference fixed.plan x.npy
    contains "$output" "3 inferences"
    run -0 gives_reference fixed.plan "same/rows of x"
    contains "$output" "3 inferences"
    run -0 gives_reference free.plan same/compressed.npz --batch 6
    contains "$output" "2 inferences"
}

@test "a batch is never padded when an output would show it" {
    refuses total.plan x.npy "not proved independent" "--batch"
    run -1 plan-run total.plan --data x.npy --batch 4 -o "$result"
    contains "$output" "rows 8 to 9" "takes 4 rows at once and these are 2" '"total"'
}

@test "several inputs come from an .npz or from a file each, converted when nothing is lost" {
    plan-run text.plan --data text.npz -o "$result"
    is "y['ids_out'][2, 3] == 2**40 + 11 and list(y['mask_out'][0]) == [0, 1, 0, 1]"
    for data in text-narrow.npz text-files; do
        plan-run text.plan --data $data --batch 2 -o "$BATS_TEST_TMPDIR/other.npz"
        cmp "$result" "$BATS_TEST_TMPDIR/other.npz"
    done
}

@test "samples may differ in shape" {
    plan-run text.plan --data ragged.jsonl -o "$result"
    is "y['ids_out/0'].tolist() == [[1, 2]] and y['ids_out/1'].tolist() == [[3, 4, 5]]"
}

@test "a conversion that would lose more than rounding is an error that shows the value" {
    refuses text.plan fraction.npz '"ids"' "1.099511628e+12 does not fit int64"
    refuses free.plan huge.npy "1e+300 does not fit float32"
}

@test "arrays that do not fit the model are errors that show the difference" {
    refuses free.plan wrong.npy "wrong.npy" "4x3x3" "float32 [n, 2, 3]"
    refuses small.plan nhwc.npy "the samples are NHWC and the model is NCHW" "moveaxis"
    refuses text.plan mistyped.npz 'no array for the input "mask"' 'rename "masks" to "mask"'
    refuses text.plan x.npy "the model has 2 inputs"
    refuses text.plan text-files/ids.npy 'no file beside it for the input "mask"'
}

@test "pickled, damaged and foreign files are errors that name the cause" {
    refuses free.plan objects.npy "pickled"
    refuses free.plan pickle.npy "pickle"
    refuses free.plan strings.npy "strings"
    refuses free.plan short.npy "short.npy" "cut short"
    refuses free.plan damaged.npz "damaged.npz" "CRC"
    refuses free.plan free.onnx "not in a format that holds samples"
    refuses free.plan nowhere "nowhere: No such file"
    refuses free.plan "$BATS_TEST_TMPDIR" "holds no samples"
    refuses free.plan <(printf '{"x": [[1,2,3],[4,5,6]]}\n{"x": [[1,2,3],[4,5]]}\n') "line 2" "differ in length"
    refuses free.plan <(head -c 200 same/compressed.npz) "the archive cannot be read"
}

@test "a pattern after --data is wrong usage, not a run on its first file" {
    run -2 --separate-stderr plan-run free.plan --data "same/rows of x"/*.npy
    contains "$stderr" "10.npy holds samples" "the folder that holds them all"
    [[ -z $output ]]
}

@test "a bad token id is an error that names the sample" {
    refuses lookup.plan <(printf '{"ids": [1, 4]}\n{"ids": [1, 5]}\n') "line 2" "out of range"
}

@test "a member's name is never a path to write to" {
    mkdir -p "$BATS_TEST_TMPDIR/a/b"
    (cd "$BATS_TEST_TMPDIR/a/b" && TMPDIR=$PWD plan-run "$OLDPWD/free.plan" --data "$OLDPWD/escape.zip" -o "$result")
    cmp "$result" reference.npz
    [[ $(find "$BATS_TEST_TMPDIR" -type f -name '*.np*') == "$result" ]]
}

@test "grey, RGBA, CMYK, 16-bit and rotated images are preprocessed as torchvision does it" {
    plan-run picture.plan --data pictures --image imagenet --batch 4 -o "$result"
    "$PYTHON" "$ROOT/tests/samples/pictures.py" imagenet pictures "$result"
    plan-run picture.plan --data pictures -o "$result" \
        --image 'resize=256,crop=224,filter=bicubic,mean=[0.485, 0.456, 0.406],std=0.229:0.224:0.225'
    "$PYTHON" "$ROOT/tests/samples/pictures.py" bicubic pictures "$result"
}

@test "the yolo preset makes a letterbox" {
    plan-run picture.plan --data pictures --image yolo,size=96 -o "$result"
    "$PYTHON" "$ROOT/tests/samples/pictures.py" yolo pictures "$result"
}

@test "the yolox preset puts it at the top left" {
    plan-run picture.plan --data pictures --image yolox,size=96 -o "$result"
    "$PYTHON" "$ROOT/tests/samples/pictures.py" yolox pictures "$result"
}

@test "a 16-bit PNG keeps its 16 bits" {
    plan-run grey.plan --data deep.png --image range=65535 -o "$result"
    is "(y['x_out'].ravel() == 1000 + np.arange(64)).all()"
    plan-run deep.plan --data deep.png --image plain -o "$result"
    is "(y['x_out'].ravel() == 1000 + np.arange(64)).all()"
}

@test "--image fills a model's other inputs from each picture's size" {
    image=plain refuses detector.plan pictures 'nothing fills "sizes"' "@sizes="
    image=plain,@size=1 refuses detector.plan pictures 'no input "size"' "try: sizes"
    plan-run detector.plan --data pictures --batch 4 -o "$result" \
        --image 'size=10x20,@sizes=width:height,@factors=scale-y:scale-x,@mask=1,@threshold=0.25'
    is "y['sizes_out'][[0, 4]].tolist() == [[501, 333], [50, 30]] and np.allclose(y['factors_out'][4], [1 / 3, 0.4])
        and y['mask_out'].shape == (15, 10, 20) and y['mask_out'].all() and (y['threshold_out'] == 0.25).all()"
}

@test "the model's input decides an image's layout, channels and type" {
    local tiny="__import__('PIL.Image').Image.open('tiny.png')"
    plan-run nhwc.plan --data tiny.png --image order=bgr -o "$result"
    is "(y['x_out'][0] == np.asarray($tiny)[..., ::-1]).all()"
    plan-run grey.plan --data tiny.png --image range=255 -o "$result"
    is "(y['x_out'][0, 0] == np.asarray($tiny.convert('L'))).all()"
}

@test "images need --image, and a slip in it or a truncated image is an error" {
    refuses small.plan tiny.png "tiny.png" "--image imagenet"
    image=plain refuses small.plan cut.jpg "cut.jpg" "Premature end"
    run -2 plan-run small.plan --data tiny.png --image imagenet,sise=8
    contains "$output" "sise" "try: size"
    run -2 plan-run small.plan --data tiny.png --image mean=123.7:116.3:103.5
    contains "$output" "range=255"
}

@test "random inputs stay within the tables that they index" {
    plan-run lookup.plan --shapes ids:8x64 -o "$result"
    is "set(y['rows'][..., 0].flat) == {0, 4, 8, 12, 16}"
}

@test "plan-bench times one row of the manifest's samples, or all of them if the first axis is no batch" {
    run -0 --separate-stderr plan-bench --duration 0 --warm-up 0 <<<'{"plan": "free.plan", "data": "x.npy"}'
    holds '.bench.shapes == "x:1x2x3"'
    run -0 --separate-stderr plan-bench --duration 0 --warm-up 0 <<<'{"plan": "edges.plan", "data": "edges.npz"}'
    holds '.bench.shapes == "x:10x2x3,ids:2"'
}

@test "raw inputs are read as trtexec's --loadInputs reads them" {
    tail -c 240 x.npy >"$BATS_TEST_TMPDIR/x.bin"
    plan-run --loadEngine=free.plan --shapes=x:10x2x3 --loadInputs="'x':$BATS_TEST_TMPDIR/x.bin" -o "$result"
    cmp "$result" reference.npz
    run -1 plan-run fixed.plan --loadInputs="x:$BATS_TEST_TMPDIR/x.bin"
    contains "$output" "240 bytes" "takes 96"
}
