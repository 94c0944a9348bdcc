# Installing and packaging; see docs/install.md. The Makefile includes this.

PREFIX ?= /usr/local

TASKS += deb
PACKAGING := install uninstall man dist run-deb
.PHONY: $(PACKAGING)

# By the environment, a path can have spaces and quotes in it.
$(PACKAGING): export BUILD := $(BUILD)
$(PACKAGING): export VERSION := $(VERSION)
$(PACKAGING): export PREFIX := $(PREFIX)
$(PACKAGING): export DESTDIR := $(DESTDIR)

install: $(PROGRAMS)
	deploy/package/install add

uninstall:
	deploy/package/install remove

man:
	deploy/package/manual $(BUILD)/man

dist:
	deploy/package/make-dist

run-deb: $(PROGRAMS)
	deploy/package/make-deb
