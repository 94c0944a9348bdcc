# What the image has beyond an installation. The Makefile includes this.

# Code that it never calls refers to these, which a static program cannot have.
NEVER_CALLED := dlopen getaddrinfo getprotobynumber getservbyname
stub = -Wl,--wrap=$(1),--defsym=__wrap_$(1)=abort

# It runs inside other people's images, so it is static, which no sanitizer can be.
$(BUILD)/postern-enter: $(BUILD)/obj/deploy/image/enter.o $(call archives,cli sandbox policy common)
	$(CC) -pthread $(CFLAGS) $(subst -pie,-static-pie,$(LINK_HARDENING)) $(LDFLAGS) -o $@ $^ \
		$(foreach name,$(NEVER_CALLED),$(call stub,$(name))) \
		$(shell $(PKG_CONFIG) --libs libevent_core jansson libcrypto)

run-image: $(BUILD)/postern-enter
run-interop: $(if $(SANITIZE),,$(BUILD)/postern-enter)
# A static link also fails if a library uses one of our names.
everything: $(if $(SANITIZE),,$(BUILD)/postern-enter)
