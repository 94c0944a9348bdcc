#include "common/variable.h"

#include <stdlib.h>

/* Words are shorter than this. */
#define RANDOM_RUN_MIN 20

bool variable_is_valid(struct span name)
{
    return name.len && !ascii_is_digit(name.ptr[0]) && span_all(name, ascii_is_identifier_char);
}

/* Whether Postern sets it in a session, or a placeholder in it would break the agent's tools. */
static bool is_reserved(struct span name)
{
    static const char *const reserved[] = {
        "POSTERN_SOCKET",
        "POSTERN_SESSION",
        "POSTERN_CONFIG",
        "POSTERN_STATE",
        "HTTPS_PROXY",
        "HTTP_PROXY",
        "ALL_PROXY",
        "NO_PROXY",
        "GRPC_PROXY",
        "NODE_USE_ENV_PROXY",
        "SSL_CERT_FILE",
        "SSL_CERT_DIR",
        "CURL_CA_BUNDLE",
        "REQUESTS_CA_BUNDLE",
        "NODE_EXTRA_CA_CERTS",
        "GIT_SSL_CAINFO",
        "AWS_CA_BUNDLE",
        "CARGO_HTTP_CAINFO",
        "PIP_CERT",
        "DENO_CERT",
        "NPM_CONFIG_CAFILE",
        "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
        "JAVA_TOOL_OPTIONS",
        "PATH",
        "HOME",
    };
    for (size_t i = 0; i < COUNT_OF(reserved); i++) {
        if (span_equal_nocase(name, span_of(reserved[i])))
            return true;
    }
    return false;
}

bool variable_check(struct span name, struct error *err)
{
    if (!variable_is_valid(name))
        return FAIL(err, "this is not the name of a variable; use letters, digits and '_', like "
                         "API_KEY");
    return !is_reserved(name) ||
           FAIL(err, "a session needs %.*s for itself; choose another variable", SPAN_ARGS(name));
}

bool variable_looks_random(struct span name)
{
    while (name.len) {
        struct span word = span_take_until(&name, '_');
        if (word.len >= RANDOM_RUN_MIN && !span_all(word, ascii_is_letter))
            return true;
    }
    return false;
}

bool variable_is_set(const char *name)
{
    return span_of(getenv(name)).len > 0;
}
