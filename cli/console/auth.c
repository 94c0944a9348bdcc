#include "cli/console/auth.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "common/random.h"
#include "policy/url.h"

#define HTTP_PORT 80

static bool cert_has_name(X509 *cert, const struct host *host)
{
    if (host->is_address)
        return X509_check_ip(cert, host->address.bytes, host->address.family == AF_INET ? 4 : 16,
                             0) == 1;
    return X509_check_host(cert, host->name, 0, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT, NULL) == 1;
}

/* Stops DNS rebinding: a site that points its name at this address is refused. */
static bool is_own_host(const struct console_auth *auth, const char *authority)
{
    struct host host, own;
    uint16_t port, own_port;
    struct error ignored;

    REQUIRE(host_parse_authority(&host, &port, span_of(authority), &ignored));
    if (auth->cert)
        return cert_has_name(auth->cert, &host);
    REQUIRE(host_parse_authority(&own, &own_port, span_of(auth->port.bound), &ignored));
    return (port ?: HTTP_PORT) == own_port &&
           (strcmp(host.name, own.name) == 0 || strcmp(host.name, "localhost") == 0);
}

static const char *scheme_of(const struct console_auth *auth)
{
    return auth->cert ? "https://" : "http://";
}

/* Stops cross-site requests. Browsers send Origin with every method but GET and HEAD. */
static bool is_own_origin(const struct console_auth *auth, const struct console_request *request)
{
    if (!request->origin)
        return strcmp(request->method, "GET") == 0 || strcmp(request->method, "HEAD") == 0;
    struct span origin = span_of(request->origin);
    return span_take_prefix(&origin, span_of(scheme_of(auth))) &&
           span_equal_nocase(origin, span_of(request->host));
}

static bool has_token(const struct console_auth *auth, const char *authorization)
{
    struct span given = span_of(authorization);
    return span_take_prefix_nocase(&given, SPAN("Bearer ")) && given.len == CONSOLE_TOKEN_LENGTH &&
           CRYPTO_memcmp(given.ptr, auth->token, CONSOLE_TOKEN_LENGTH) == 0;
}

const struct console_refusal *console_auth_check(const struct console_auth *auth,
                                                 const struct console_request *request)
{
    static const struct console_refusal wrong_host = {
        403, "wrong_host", "the console is not at this Host; open the link of `postern console`"};
    static const struct console_refusal wrong_origin = {
        403, "wrong_origin", "only the console's own page may call it; scripts use the admin API"};
    static const struct console_refusal no_token = {
        401, "login_required", "the token is missing or old; open the link of `postern console`"};

    if (!is_own_host(auth, request->host))
        return &wrong_host;
    if (!is_own_origin(auth, request))
        return &wrong_origin;
    return request->is_public || has_token(auth, request->authorization) ? NULL : &no_token;
}

/* False for a wildcard, and for a name of any other kind. */
static bool read_name(struct host *host, const GENERAL_NAME *name)
{
    struct error ignored;
    REQUIRE(name->type == GEN_DNS || name->type == GEN_IPADD);
    const ASN1_STRING *value = GENERAL_NAME_get0_value(name, NULL);
    struct span bytes = span_make(ASN1_STRING_get0_data(value), (size_t)ASN1_STRING_length(value));
    if (name->type == GEN_DNS)
        return host_parse(host, bytes, &ignored);

    REQUIRE(bytes.len == 4 || bytes.len == 16);
    struct address address = {bytes.len == 4 ? AF_INET : AF_INET6};
    char text[ADDRESS_TEXT_SIZE];
    memcpy(address.bytes, bytes.ptr, bytes.len);
    address_format(&address, text);
    AUTO_FREE char *written = mem_format(bytes.len == 4 ? "%s" : "[%s]", text);
    return host_parse_authority(host, &(uint16_t){0}, span_of(written), &ignored);
}

/* A browser takes the certificate only under one of its names, so the link has the first. */
static void choose_name(struct host *host, X509 *cert)
{
    GENERAL_NAMES *names = X509_get_ext_d2i(cert, NID_subject_alt_name, NULL, NULL);
    for (int i = sk_GENERAL_NAME_num(names) - 1; i >= 0; i--) {
        struct host named;
        if (read_name(&named, sk_GENERAL_NAME_value(names, i)))
            *host = named;
    }
    GENERAL_NAMES_free(names);
}

static bool read_cert(struct console_auth *auth, const char *pem, struct error *err)
{
    char no_password[] = "";
    BIO *in = mem_check(BIO_new_mem_buf(pem, -1));
    auth->cert = PEM_read_bio_X509(in, NULL, NULL, no_password);
    BIO_free(in);
    ERR_clear_error();
    return auth->cert || FAIL(err, "its \"cert\" holds no certificate; save one as PEM");
}

static bool check_address(const char *address, bool has_tls, struct error *err)
{
    const char *colon = strrchr(address, ':');
    struct host host;
    uint64_t number;
    if (!colon || !span_to_number(span_of(colon + 1), UINT16_MAX, &number) ||
        !host_parse_authority(&host, &(uint16_t){0}, span_make(address, (size_t)(colon - address)),
                              err))
        return FAIL(err, "\"%s\" is not ADDR:PORT, such as 127.0.0.1:8791", address);
    return has_tls || host_is_local(&host) ||
           FAIL(err, "%s is not on loopback and there is no TLS; use 127.0.0.1", address);
}

bool console_auth_open(struct console_auth *auth, const char *address, const char *cert,
                       const char *token, struct error *err)
{
    TRY(check_address(address, cert != NULL, err) && (!cert || read_cert(auth, cert, err)));
    if (!port_open(&auth->port, address, err))
        return FAIL(err, "cannot listen on %s: %s; give it another address", address,
                    strerror(errno));

    struct host host;
    uint16_t port;
    TRY(host_parse_authority(&host, &port, span_of(auth->port.for_client), err));
    if (auth->cert)
        choose_name(&host, auth->cert);
    AUTO_BUF struct buf name = {0};
    host_format_authority(&name, &host, 0);
    auth->url = mem_format("%s%s:%u", scheme_of(auth), buf_text(&name), port);
    if (token)
        snprintf(auth->token, sizeof auth->token, "%s", token);
    else
        random_text(auth->token, CONSOLE_TOKEN_LENGTH);
    return true;
}
