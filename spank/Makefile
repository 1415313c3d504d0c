# Build on a machine with the headers of the Slurm that will load the plugin.
SLURM_INCLUDE ?= /usr/include
OUT ?= .
PREFIX ?= /usr/local
CFLAGS ?= -O2 -D_FORTIFY_SOURCE=2 -fstack-protector-strong

SOURCES = hetero.c deadline.c device.c notify.c options.c version.c

$(OUT)/hetero.so: $(SOURCES) hetero.h
	$(CC) -std=c11 -D_GNU_SOURCE -Wall -Wextra -Wshadow -Werror -fPIC -shared \
		-isystem "$(SLURM_INCLUDE)" $(CFLAGS) $(LDFLAGS) -o "$@" $(SOURCES)

install: $(OUT)/hetero.so
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/lib/slurm-hetero" "$(OUT)/hetero.so" hetero.lua

clean:
	rm -f "$(OUT)/hetero.so"

.PHONY: install clean
