# A farm's plans as a model repository for Triton. tests/integrations/ has a real server read one.
# bats file_tags=unsanitized
load helpers
load farm

@test "a farm's repository has each plan that built, keeps the user's configuration, and follows a changed plan" {
    cp "$TESTDATA/shapes/model.onnx" "my model.onnx"
    echo junk >broken.onnx
    write_farm 'MODELS = my\ model.onnx broken.onnx' "PRECISIONS = fp32" "TARGETS = cpu" "REPOSITORY = served models"
    run -2 farm repository
    local model="served models/cpu/my_model-fp32"
    [[ $(ls "served models/cpu") == my_model-fp32 && $(<"$model/config.pbtxt") == 'backend: "quench"' ]]
    cmp "$model/1/model.plan" farm/my_model/fp32.cpu.plan

    echo "max_batch_size: 2" >>"$model/config.pbtxt"
    cp "$model/1/model.plan" old.plan
    farm repository MODELS='my\ model.onnx' MAX_SHAPES=image:2x3x32x32
    run -1 cmp --silent "$model/1/model.plan" old.plan
    cmp "$model/1/model.plan" farm/my_model/fp32.cpu.plan
    grep -q max_batch_size "$model/config.pbtxt"
}
