#include "certs/ca.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "common/host.h"
#include "common/random.h"

/* For clients whose clocks are behind. */
#define BACKDATING (CLOCK_SECOND * 60 * 60)
#define PEM_SIZE_MAX (64 * KIB)
#define RENEWAL_HINT                                                                             \
    "set the clock, or if it is right, remove the CA's file from the state directory and start " \
    "again"

struct ca {
    EVP_PKEY *key;
    X509 *certificate;
    struct buf certificate_pem;
    int64_t start, expiry;
    /* Coding a key costs more than signing does, so one leaf is altered and signed many times. */
    X509 *leaf;
    struct buf leaf_key;
};

struct extension {
    int nid;
    const char *value;
};

static const struct extension ca_extensions[] = {
    {NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
    {NID_key_usage, "critical,keyCertSign,cRLSign"},
    {NID_subject_key_identifier, "hash"},
    {NID_authority_key_identifier, "keyid:always"},
    {0},
};

static const struct extension leaf_extensions[] = {
    {NID_basic_constraints, "critical,CA:FALSE"},
    {NID_key_usage, "critical,digitalSignature"},
    {NID_ext_key_usage, "serverAuth"},
    {NID_subject_key_identifier, "hash"},
    {NID_authority_key_identifier, "keyid:always"},
    {0},
};

static bool fail_in_openssl(struct error *err, const char *failure)
{
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());
    ERR_clear_error();
    return FAIL(err, "%s: %s", failure, reason ? reason : "OpenSSL gives no reason");
}

static void free_bio(BIO **bio)
{
    BIO_free(*bio);
}

static void free_key(EVP_PKEY **key)
{
    EVP_PKEY_free(*key);
}

static void add_bio(struct buf *out, BIO *bio)
{
    char *bytes = NULL;
    long length = BIO_get_mem_data(bio, &bytes);
    buf_add(out, span_make(bytes, (size_t)length));
}

/* Fills in the fields that do not change from one signing to the next. */
static bool describe(X509 *subject, const char *name, EVP_PKEY *key, X509 *issuer,
                     const struct extension *extensions)
{
    REQUIRE(X509_set_version(subject, X509_VERSION_3) && X509_set_pubkey(subject, key));
    REQUIRE(X509_NAME_add_entry_by_txt(X509_get_subject_name(subject), "CN", MBSTRING_ASC,
                                       (const unsigned char *)name, -1, -1, 0));
    REQUIRE(X509_set_issuer_name(subject, X509_get_subject_name(issuer)));

    X509V3_CTX context;
    X509V3_set_ctx(&context, issuer, subject, NULL, NULL, 0);
    for (const struct extension *row = extensions; row->nid; row++) {
        X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, &context, row->nid, row->value);
        bool added = extension && X509_add_ext(subject, extension, -1);
        X509_EXTENSION_free(extension);
        REQUIRE(added);
    }
    return true;
}

static bool sign(X509 *subject, EVP_PKEY *key, int64_t now, int64_t expiry)
{
    unsigned char serial[16];
    random_bytes(serial, sizeof serial);
    /* Positive, with no leading zero (RFC 5280 4.1.2.2). */
    serial[0] = (serial[0] & 0x3f) | 0x40;

    return ASN1_STRING_set(X509_get_serialNumber(subject), serial, sizeof serial) &&
           ASN1_TIME_set(X509_getm_notBefore(subject), (now - BACKDATING) / CLOCK_SECOND) &&
           ASN1_TIME_set(X509_getm_notAfter(subject), expiry / CLOCK_SECOND) &&
           X509_sign(subject, key, EVP_sha256()) > 0;
}

static bool check_expiry(const struct ca *ca, int64_t now, struct error *err)
{
    if (now < ca->expiry)
        return true;
    AUTO_BUF struct buf when = {0};
    clock_format(&when, ca->expiry);
    return FAIL(err, "the CA expired at %s; " RENEWAL_HINT, buf_text(&when));
}

/* Clients would refuse the chain. It is no reason not to start, as the clock may soon be set. */
static bool check_start(const struct ca *ca, int64_t now, struct error *err)
{
    if (now >= ca->start)
        return true;
    AUTO_BUF struct buf when = {0};
    clock_format(&when, ca->start);
    return FAIL(err, "the CA is not valid until %s; " RENEWAL_HINT, buf_text(&when));
}

/* Derives the rest from the certificate. */
static bool finish(struct ca *ca, int64_t now, struct error *err)
{
    AUTO(free_bio) BIO *bio = mem_check(BIO_new(BIO_s_mem()));
    struct tm start, expiry;
    if (!PEM_write_bio_X509(bio, ca->certificate) ||
        !ASN1_TIME_to_tm(X509_get0_notBefore(ca->certificate), &start) ||
        !ASN1_TIME_to_tm(X509_get0_notAfter(ca->certificate), &expiry))
        return fail_in_openssl(err, "cannot use the CA's certificate");
    add_bio(&ca->certificate_pem, bio);
    ca->start = timegm(&start) * CLOCK_SECOND;
    ca->expiry = timegm(&expiry) * CLOCK_SECOND;
    return check_expiry(ca, now, err);
}

static bool generate(struct ca *ca, int64_t now, struct error *err)
{
    /* Clients look issuers up by name, so no two CAs share one. */
    char tag[13];
    random_text(tag, sizeof tag - 1);
    AUTO_FREE char *name = mem_format("Postern CA %s", tag);

    ca->key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
    ca->certificate = mem_check(X509_new());
    if (!ca->key || !describe(ca->certificate, name, ca->key, ca->certificate, ca_extensions) ||
        !sign(ca->certificate, ca->key, now, now + CA_LIFETIME))
        return fail_in_openssl(err, "cannot make a CA");
    return true;
}

struct ca *ca_new(int64_t now, struct error *err)
{
    struct ca *ca = NEW(struct ca);
    if (generate(ca, now, err) && finish(ca, now, err))
        return ca;
    ca_free(ca);
    return NULL;
}

static bool parse(struct ca *ca, struct span pem, struct error *err)
{
    /* Given no password, OpenSSL would ask the terminal for one. */
    char password[] = "";
    if (pem.len > 0 && pem.len <= PEM_SIZE_MAX) {
        AUTO(free_bio) BIO *bio = mem_check(BIO_new_mem_buf(pem.ptr, (int)pem.len));
        ca->certificate = PEM_read_bio_X509(bio, NULL, NULL, password);
        ca->key = PEM_read_bio_PrivateKey(bio, NULL, NULL, password);
    }
    bool whole = ca->certificate && ca->key && X509_check_private_key(ca->certificate, ca->key) &&
                 X509_verify(ca->certificate, ca->key) == 1;
    ERR_clear_error();
    return whole || FAIL(err, "the CA is not a certificate followed by its key; " RENEWAL_HINT);
}

struct ca *ca_from_pem(struct span pem, int64_t now, struct error *err)
{
    struct ca *ca = NEW(struct ca);
    if (parse(ca, pem, err) && finish(ca, now, err))
        return ca;
    ca_free(ca);
    return NULL;
}

void ca_free(struct ca *ca)
{
    if (!ca)
        return;
    EVP_PKEY_free(ca->key);
    X509_free(ca->certificate);
    X509_free(ca->leaf);
    buf_free(&ca->certificate_pem);
    buf_free(&ca->leaf_key);
    mem_free(ca);
}

bool ca_add_pem(const struct ca *ca, struct buf *out, struct error *err)
{
    AUTO(free_bio) BIO *bio = mem_check(BIO_new(BIO_s_secmem()));
    if (!PEM_write_bio_PrivateKey(bio, ca->key, NULL, NULL, 0, NULL, NULL))
        return fail_in_openssl(err, "cannot write the CA's key");
    buf_add(out, ca_certificate(ca));
    add_bio(out, bio);
    return true;
}

struct span ca_certificate(const struct ca *ca)
{
    return buf_span(&ca->certificate_pem);
}

static bool is_p256(const EVP_PKEY *key)
{
    char group[32];
    return key && EVP_PKEY_get_group_name(key, group, sizeof group, NULL) &&
           strcmp(group, SN_X9_62_prime256v1) == 0;
}

static bool prepare_leaf(struct ca *ca, struct span public_key, struct error *err)
{
    if (ca->leaf && span_equal(public_key, buf_span(&ca->leaf_key)))
        return true;

    const unsigned char *cursor = (const unsigned char *)public_key.ptr;
    AUTO(free_key) EVP_PKEY *key = d2i_PUBKEY(NULL, &cursor, (long)public_key.len);
    if (!is_p256(key) || (const char *)cursor != public_key.ptr + public_key.len) {
        ERR_clear_error();
        return FAIL(err, "the key for leaves is not a P-256 public key");
    }
    X509_free(ca->leaf);
    buf_clear(&ca->leaf_key);
    ca->leaf = mem_check(X509_new());
    /* A common name holds only 64 characters, and clients read the alternative name instead. */
    if (!describe(ca->leaf, "Postern gateway", key, ca->certificate, leaf_extensions)) {
        X509_free(TAKE(ca->leaf));
        return fail_in_openssl(err, "cannot make a leaf");
    }
    buf_add(&ca->leaf_key, public_key);
    return true;
}

static bool set_alternative_name(X509 *leaf, int type, struct span value)
{
    ASN1_STRING *string =
        mem_check(ASN1_STRING_type_new(type == GEN_DNS ? V_ASN1_IA5STRING : V_ASN1_OCTET_STRING));
    GENERAL_NAME *name = mem_check(GENERAL_NAME_new());
    GENERAL_NAMES *names = mem_check(sk_GENERAL_NAME_new_reserve(NULL, 1));

    GENERAL_NAME_set0_value(name, type, string);
    bool done = sk_GENERAL_NAME_push(names, name) &&
                ASN1_STRING_set(string, value.ptr, (int)value.len) &&
                X509_add1_ext_i2d(leaf, NID_subject_alt_name, names, 0, X509V3_ADD_REPLACE) == 1;
    GENERAL_NAMES_free(names);
    return done;
}

/* The length of the address in bytes, or 0 if `host` is no address. */
static size_t read_address(struct span host, struct address *address)
{
    if (span_ends_with(host, SPAN("]")) && span_take_prefix(&host, SPAN("[")))
        host.len--;
    if (!address_parse(address, host))
        return 0;
    return address->family == AF_INET ? sizeof(struct in_addr) : sizeof(struct in6_addr);
}

static bool name_leaf(X509 *leaf, struct span host, struct error *err)
{
    struct address address;
    size_t size = read_address(host, &address);
    if (!size && (!host.len || host.len > HOST_LENGTH_MAX || !span_all(host, ascii_is_name_char)))
        return FAIL(err, "a leaf must be for one host name or address");

    bool named = size ? set_alternative_name(leaf, GEN_IPADD, span_make(address.bytes, size))
                      : set_alternative_name(leaf, GEN_DNS, host);
    return named || fail_in_openssl(err, "cannot name a leaf");
}

bool ca_sign(struct ca *ca, struct span public_key, struct span host, int64_t now, struct buf *out,
             struct error *err)
{
    TRY(check_start(ca, now, err) && check_expiry(ca, now, err));
    TRY(prepare_leaf(ca, public_key, err));
    TRY(name_leaf(ca->leaf, host, err));

    unsigned char *der = NULL;
    bool is_signed = sign(ca->leaf, ca->key, now, MIN(now + CA_LEAF_LIFETIME, ca->expiry));
    int length = is_signed ? i2d_X509(ca->leaf, &der) : -1;
    if (length < 0)
        return fail_in_openssl(err, "cannot sign a leaf");
    buf_add(out, span_make(der, (size_t)length));
    OPENSSL_free(der);
    return true;
}
