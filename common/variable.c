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
    static const struct span reserved[] = {
        SPAN_INIT("POSTERN_SOCKET"),
        SPAN_INIT("POSTERN_SESSION"),
        SPAN_INIT("POSTERN_CONFIG"),
        SPAN_INIT("POSTERN_STATE"),
        SPAN_INIT("HTTPS_PROXY"),
        SPAN_INIT("HTTP_PROXY"),
        SPAN_INIT("ALL_PROXY"),
        SPAN_INIT("NO_PROXY"),
        SPAN_INIT("GRPC_PROXY"),
        SPAN_INIT("NODE_USE_ENV_PROXY"),
        SPAN_INIT("SSL_CERT_FILE"),
        SPAN_INIT("SSL_CERT_DIR"),
        SPAN_INIT("CURL_CA_BUNDLE"),
        SPAN_INIT("REQUESTS_CA_BUNDLE"),
        SPAN_INIT("NODE_EXTRA_CA_CERTS"),
        SPAN_INIT("GIT_SSL_CAINFO"),
        SPAN_INIT("AWS_CA_BUNDLE"),
        SPAN_INIT("CARGO_HTTP_CAINFO"),
        SPAN_INIT("PIP_CERT"),
        SPAN_INIT("DENO_CERT"),
        SPAN_INIT("NPM_CONFIG_CAFILE"),
        SPAN_INIT("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"),
        SPAN_INIT("JAVA_TOOL_OPTIONS"),
        SPAN_INIT("PATH"),
        SPAN_INIT("HOME"),
    };
    return SPAN_IS_LISTED(name, reserved);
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
