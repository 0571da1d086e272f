# Takes many models to plans, errors and timings. Set MODELS and DATA, include this file, and run `make -j`.
# docs/guide/farms.md describes every variable. Those read through `setting` may be given for one model, as in DATA.resnet.

# Names this common may be in the environment for other reasons, so only a makefile or the command line sets them.
stages := SPLIT CALIB QDQ BUILD DIFF BENCH
$(foreach name,$(stages) DATA IMAGE MODEL TARGET PRECISION METRIC MAX_LOSS OUTPUTS,\
  $(if $(filter environment,$(origin $(name))),$(eval undefine $(name))))

PRECISIONS ?= int8
TARGETS    ?= native
FARM       ?= farm
REPOSITORY ?= $(FARM)/repository
NEEDS      ?=
LAUNCHER   ?= local
TUNE       ?= $(if $(filter local,$(LAUNCHER)),yes,no)
SRUN_CPU   ?= srun
SRUN_GPU   ?= srun --gpus=1

# The stages. Each reads a manifest and writes one, and may use $(OUTPUT), $(MODEL), $(PRECISION) and $(TARGET).
SPLIT ?= onnx-split --out-dir $(dir $(OUTPUT))
CALIB ?= onnx-calib -o $(OUTPUT).stats
QDQ   ?= onnx-qdq $(addprefix --,$(subst +, ,$(PRECISION))) $(criteria) -o $(OUTPUT).onnx
BUILD ?= plan-build $(addprefix --target ,$(filter-out native,$(TARGET))) $(if $(filter no,$(TUNE)),--no-tune) -o $(OUTPUT).plan
DIFF  ?= plan-diff $(criteria)
BENCH ?= plan-bench --profile

MAKEFLAGS += --no-builtin-rules

farm_home := $(dir $(lastword $(MAKEFILE_LIST)))
quote      = '$(subst ','\'',$1)'
setting    = $(or $($1.$(MODEL)),$($1))
settings   = $(foreach name,$1,$(name)=$(call quote,$(call setting,$(name))))
option     = $(if $(strip $(call setting,$2)),--$1=$(call quote,$(strip $(call setting,$2))))
criteria   = $(call option,metric,METRIC) $(call option,max-loss,MAX_LOSS) $(call option,outputs,OUTPUTS)
farm       = $(call settings,FARM LAUNCHER SRUN_CPU SRUN_GPU CPU_HOSTS GPU_HOSTS GPUS) bash $(farm_home)farm/main.sh

# Make sees each model only by an id of harmless characters, never by its path.
override FARM := $(strip $(FARM))
ifneq ($(words $(FARM)),1)
$(error FARM, the folder for the results, must be one word)
endif
farm_ids := $(shell $(farm) enrol $(call quote,$(MODELS)))
ifneq ($(.SHELLSTATUS),0)
$(error the farm cannot start)
endif

shape_keys    := MIN_SHAPES OPT_SHAPES MAX_SHAPES
record_keys   := DATA SCORE_DATA IMAGE PRECISION TARGET $(shape_keys)
for_one_model := PRECISIONS TARGETS DATA SCORE_DATA IMAGE METRIC MAX_LOSS OUTPUTS $(shape_keys) $(stages) $(stages:=_FLAGS)
strays        := $(filter-out $(foreach id,$(farm_ids),$(for_one_model:=.$(id))),$(filter $(for_one_model:=.%),$(.VARIABLES)))
ifneq ($(strays),)
$(error $(strays) names no model; the models are: $(farm_ids))
endif

# Every step is asked each time. It compares what it depends on with what it last ran on, and returns at once when
# nothing changed. A step that fails writes its error as its manifest, which the later steps pass on to the report.
# $(call step,STAGE,DEVICE,SETTINGS)
step = @$(foreach name,$(record_keys),$(name)=) $3 $(farm) step $1 $2 $(OUTPUT) $< $(call quote,$(call setting,$1) $(call setting,$1_FLAGS))
run_device = $(if $(filter cpu,$(TARGET)),cpu,gpu)
build_device = $(if $(filter no,$(TUNE)),$(if $(filter native,$(TARGET)),gpu,cpu),$(run_device))
calib_device = $(if $(filter-out cpu,$(call setting,TARGETS)),gpu,cpu)
OUTPUT = $(basename $@)

define model_rules
$(FARM)/$1/%: private MODEL := $1
$(FARM)/$1/split.jsonl: $(FARM)/$1/source.jsonl $(NEEDS) FORCE
	$$(call step,SPLIT,cpu,$$(call settings,$(shape_keys)))
$(FARM)/$1/calib.jsonl: $(FARM)/$1/split.jsonl FORCE
	$$(call step,CALIB,$$(calib_device),$$(call settings,DATA IMAGE))
endef

define precision_rules
$(FARM)/$1/$2.jsonl: private PRECISION := $2
$(FARM)/$1/$2.jsonl: $(FARM)/$1/calib.jsonl FORCE
	$$(call step,QDQ,$$(calib_device))
endef

define plan_rules
$(addprefix $(FARM)/$1/$2.$3,.jsonl .diff.jsonl .bench.jsonl): private PRECISION := $2
$(addprefix $(FARM)/$1/$2.$3,.jsonl .diff.jsonl .bench.jsonl): private TARGET := $3
$(FARM)/$1/$2.$3.jsonl: $(FARM)/$1/$(if $(filter fp32,$2),split,$2).jsonl FORCE
	$$(call step,BUILD,$$(build_device),$$(call settings,PRECISION TARGET))
$(FARM)/$1/$2.$3.diff.jsonl: $(FARM)/$1/$2.$3.jsonl FORCE
	$$(call step,DIFF,$$(run_device),$$(call settings,DATA SCORE_DATA IMAGE))
$(FARM)/$1/$2.$3.bench.jsonl: $(FARM)/$1/$2.$3.diff.jsonl FORCE
	$$(call step,BENCH,$$(run_device))
farm_plans += $(FARM)/$1/$2.$3.jsonl
endef

.DEFAULT_GOAL := report
farm_plans :=
$(foreach MODEL,$(farm_ids),$(eval $(call model_rules,$(MODEL)))\
  $(foreach precision,$(call setting,PRECISIONS),$(eval $(call precision_rules,$(MODEL),$(precision)))\
    $(foreach target,$(call setting,TARGETS),$(eval $(call plan_rules,$(MODEL),$(precision),$(target))))))

.PHONY: report plans repository FORCE
report: $(farm_plans:.jsonl=.bench.jsonl)
	$(file >$(FARM)/.results,$^)
	@$(call settings,BASELINE REPORT_FLAGS) $(farm) report
plans: $(farm_plans)
	$(file >$(FARM)/.results,$^)
	@$(farm) report
repository: $(farm_plans)
	$(file >$(FARM)/.results,$^)
	@$(call settings,REPOSITORY) $(farm) repository
	@$(farm) report
