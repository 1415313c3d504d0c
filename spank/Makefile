# Build on a machine with the headers of the Slurm that will load the plugin.
# The OpenCL layer is optional, and needs only OpenCL's headers: `make install-layer`.
SLURM_INCLUDE ?= /usr/include
OPENCL_INCLUDE ?= /usr/include
OUT ?= .
PREFIX ?= /usr
CFLAGS ?= -O2 -D_FORTIFY_SOURCE=2 -fstack-protector-strong

SOURCES = hetero.c deadline.c device.c files.c given.c hook.c linger.c notify.c opencl.c options.c output.c submit.c version.c
LIBRARY = $(CC) -std=c11 -D_GNU_SOURCE -Wall -Wextra -Wshadow -Werror -fPIC -shared $(CFLAGS) $(LDFLAGS)
INSTALL = install -D -m 644 -t "$(DESTDIR)$(PREFIX)/lib/slurm-hetero"

$(OUT)/hetero.so: $(SOURCES) hetero.h submit.h
	$(LIBRARY) -isystem "$(SLURM_INCLUDE)" -o "$@" $(SOURCES) -ldl

# Bound to its own symbols: another layer, or the program, may export the same names.
$(OUT)/hetero-opencl.so: layer.c
	$(LIBRARY) -isystem "$(OPENCL_INCLUDE)" -pthread -Wl,-Bsymbolic -o "$@" layer.c

layer: $(OUT)/hetero-opencl.so

install: $(OUT)/hetero.so
	$(INSTALL) "$(OUT)/hetero.so" hetero.lua

install-layer: $(OUT)/hetero-opencl.so
	$(INSTALL) "$(OUT)/hetero-opencl.so"

clean:
	rm -f "$(OUT)/hetero.so" "$(OUT)/hetero-opencl.so"

.PHONY: layer install install-layer clean
