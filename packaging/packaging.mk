# The runtime as a library for other programs, and the ways to ship it with the tools: install, dist, deb and wheel.
PREFIX     ?= /usr/local
LIBDIR      = $(PREFIX)/lib
PYTHON_DIR  = $(PREFIX)/lib/python3/dist-packages
OBJCOPY    ?= $(shell $(CC) -print-prog-name=objcopy)
SONAME     := libquench.so.0

# The linker takes from this archive only what the public functions reach. Nothing in it needs protobuf.
RUNTIME_SOURCES := $(filter $(foreach folder,base graph program runtime,lib/$(folder)/%),$(SOURCES))
RUNTIME_PARTS   := $(BUILD)/lib/runtime/quench.o $(BUILD)/runtime-parts.a
RUNTIME_NEEDS   := jansson libarchive libxxhash
RUNTIME_LIBS    := $(if $(STATIC),$(PACKAGE_LIBS),$(shell pkg-config --libs $(RUNTIME_NEEDS) 2>/dev/null))

.PHONY: runtime install dist deb wheel
all: runtime
runtime: $(BUILD)/libquench.so $(BUILD)/libquench.a

$(BUILD)/runtime-parts.a: $(RUNTIME_SOURCES:%.c=$(BUILD)/%.o)
	@rm -f $@
	$(AR) rcsT $@ $^

# One object in which only quench_* is visible, so that no name of ours can clash with a program's.
$(BUILD)/runtime.o: $(RUNTIME_PARTS)
	$(CC) -r -nostdlib -Wl,-d $^ -o $@
	$(OBJCOPY) --wildcard --keep-global-symbol='quench_*' $@

$(BUILD)/libquench.a: $(BUILD)/runtime.o
	@rm -f $@
	$(AR) rcs $@ $<

$(BUILD)/libquench.so: $(BUILD)/runtime.o $(LINKAGE)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared $< -Wl,-soname,$(SONAME),-z,defs,--exclude-libs,ALL,--as-needed $(RUNTIME_LIBS) -lm -ldl -o $(BUILD)/$(SONAME)
	ln -sf $(SONAME) $@

install: all
	@DESTDIR="$(DESTDIR)" PREFIX="$(PREFIX)" LIBDIR="$(LIBDIR)" PYTHON_DIR="$(PYTHON_DIR)" packaging/install $(VERSION)

dist:
	@mkdir -p $(BUILD)
	git archive --prefix=quench-$(VERSION)/ --output=$(BUILD)/quench-$(VERSION).tar.gz HEAD

DEB_FOLDER ?= $(BUILD)
deb: all
	@scripts/install-packages deb
	@packaging/deb $(VERSION) "$(DEB_FOLDER)"

WHEEL_FOLDER ?= $(BUILD)
wheel:
	@scripts/install-packages build static wheel
	python3 -m pip wheel --quiet --no-deps --wheel-dir "$(WHEEL_FOLDER)" .
