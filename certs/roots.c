#include "certs/roots.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/file.h"
#include "common/state.h"

#define BUNDLE_MARK "# Postern trust bundle"
#define ROOTS_SIZE_MAX (16 * MIB)

static const char *const system_paths[] = {
    "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Ubuntu, Arch, Alpine */
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* Fedora, RHEL */
    "/etc/pki/tls/certs/ca-bundle.crt",                  /* older RHEL */
    "/etc/ssl/ca-bundle.pem",                            /* openSUSE */
    "/etc/ssl/cert.pem",
};

static bool read_mark(const char *path, bool *is_ours, struct error *err)
{
    char start[sizeof BUNDLE_MARK - 1];
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    ssize_t got = fd < 0 ? -1 : read(fd, start, sizeof start);
    if (got < 0)
        return FAIL_ERRNO(err, "fix or unset SSL_CERT_FILE: cannot read %s", path);
    *is_ours = span_equal(span_make(start, (size_t)got), SPAN(BUNDLE_MARK));
    return true;
}

char *roots_find(struct error *err)
{
    const char *chosen = getenv("SSL_CERT_FILE");
    if (chosen && chosen[0]) {
        /* A shell that has taken a session's variables must not make us trust that session's CA. */
        bool is_ours = false;
        if (!read_mark(chosen, &is_ours, err))
            return NULL;
        if (!is_ours)
            return state_absolute(chosen, err);
    }
    for (size_t i = 0; i < COUNT_OF(system_paths); i++) {
        if (access(system_paths[i], R_OK) == 0)
            return mem_strdup(system_paths[i]);
    }
    return mem_strdup("");
}

bool roots_add_bundle(struct buf *out, struct span ca_pem, const char *roots, struct error *err)
{
    buf_add_text(out, BUNDLE_MARK ", version 1\n");
    buf_add(out, ca_pem);
    return !roots[0] || file_read(roots, ROOTS_SIZE_MAX, out, err);
}
