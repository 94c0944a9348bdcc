#include "certs/ca_entry.h"

#include <dlfcn.h>
#include <openssl/sha.h>
#include <openssl/x509.h>
#include <sqlite3.h>

#include "common/encode.h"

#define PEM_BEGIN "-----BEGIN CERTIFICATE-----\n"
#define PEM_END "-----END CERTIFICATE-----\n"
#define SQLITE_LIBRARY "libsqlite3.so.0"

/* Takes one DER value, or with `enters` only its tag and length. */
static struct span take_value(struct span *rest, bool enters)
{
    const unsigned char *after = (const unsigned char *)rest->ptr;
    long length;
    int tag, class;
    if (!rest->len || ASN1_get_object(&after, &length, &tag, &class, (long)rest->len) & 0x80)
        return span_take(rest, rest->len);
    return span_take(rest, (size_t)((const char *)after - rest->ptr + (enters ? 0 : length)));
}

bool ca_entry_read(struct ca_entry *entry, struct span bundle, struct error *err)
{
    AUTO_BUF struct buf base64 = {0};
    struct span lines = span_skip(bundle, span_search(bundle, SPAN(PEM_BEGIN)) + strlen(PEM_BEGIN));

    lines = span_head(lines, span_search(lines, SPAN(PEM_END)));
    buf_printf(&entry->pem, PEM_BEGIN "%.*s" PEM_END, SPAN_ARGS(lines));
    while (lines.len)
        buf_add(&base64, span_take_until(&lines, '\n'));
    bool is_good = base64_decode(&entry->der, buf_span(&base64));

    /* RFC 5280 4.1: two sequences start, and then come the version, serial, algorithm and issuer.
     */
    struct span rest = buf_span(&entry->der);
    take_value(&rest, true);
    take_value(&rest, true);
    take_value(&rest, false);
    entry->serial = take_value(&rest, false);
    take_value(&rest, false);
    entry->subject = take_value(&rest, false);

    const unsigned char *bytes = (const unsigned char *)entry->subject.ptr;
    X509_NAME *name = is_good ? d2i_X509_NAME(NULL, &bytes, (long)entry->subject.len) : NULL;
    int is_hashed = 0;
    if (name)
        entry->subject_hash = X509_NAME_hash_ex(name, NULL, NULL, &is_hashed);
    X509_NAME_free(name);
    return is_hashed || FAIL(err, "cannot read the gateway's CA certificate");
}

void ca_entry_free(struct ca_entry *entry)
{
    buf_free(&entry->pem);
    buf_free(&entry->der);
}

/* NSS has a column for each PKCS #11 attribute, under its number. These ranges hold all it asks. */
static const struct {
    unsigned first, last;
} attributes[] = {
    {0x0, 0x3},
    {0x10, 0x12},
    {0x80, 0x90},
    {0x100, 0x111},
    {0x120, 0x134},
    {0x160, 0x172},
    {0x180, 0x181},
    {0x200, 0x202},
    {0x210, 0x210},
    {0x300, 0x302},
    {0x400, 0x406},
    {0x480, 0x482},
    {0x500, 0x503},
    {0x40000211, 0x40000212},
    {0x80000001, 0x80000001},
    {0xce534351, 0xce534374},
    {0xce536351, 0xce536360},
    {0xce5363b4, 0xce5363b5},
    {0xd5a0db00, 0xd5a0db00},
};

static void add_blob(struct buf *sql, struct span bytes)
{
    buf_add_text(sql, ", x'");
    hex_encode(sql, bytes);
    buf_add_text(sql, "'");
}

static void add_nss_statements(struct buf *sql, const struct ca_entry *entry)
{
    struct span der = buf_span(&entry->der);
    unsigned char digest[SHA_DIGEST_LENGTH] = {0};
    SHA1((const unsigned char *)der.ptr, der.len, digest);

    buf_add_text(sql, "CREATE TABLE nssPublic (id PRIMARY KEY UNIQUE ON CONFLICT ABORT");
    for (size_t i = 0; i < COUNT_OF(attributes); i++) {
        for (unsigned number = attributes[i].first; number <= attributes[i].last; number++)
            buf_printf(sql, ", a%x", number);
    }
    /* The certificate: class, token, private, modifiable, label, type, value, names and serial. */
    buf_add_text(sql,
                 "); INSERT INTO nssPublic (id, a0, a1, a2, a170, a3, a80, a11, a101, a81, a82)"
                 " VALUES (1, x'00000001', x'01', x'00', x'01', CAST('Postern' AS BLOB),"
                 " x'00000000'");
    add_blob(sql, der);
    add_blob(sql, entry->subject);
    add_blob(sql, entry->subject);
    add_blob(sql, entry->serial);
    /* Its trust: a CA for servers, and not for clients, code or mail. a5005a means empty. */
    buf_add_text(sql, "); INSERT INTO nssPublic (id, a0, a1, a2, a170, a3, ace536358, ace536359,"
                      " ace53635a, ace53635b, ace536360, ace5363b4, a81, a82)"
                      " VALUES (2, x'ce534353', x'01', x'00', x'01', x'a5005a', x'ce534352',"
                      " x'ce534353', x'ce534353', x'ce534353', x'00'");
    add_blob(sql, span_make(digest, sizeof digest));
    add_blob(sql, entry->subject);
    add_blob(sql, entry->serial);
    buf_add_text(sql, ");");
}

/* Postern does not depend on SQLite, so it is loaded here. */
#define SQLITE(name) ((__typeof__(&sqlite3_##name))dlsym(library, "sqlite3_" #name))

bool ca_entry_add_nss_store(const struct ca_entry *entry, struct buf *out, struct error *err)
{
    void *library = dlopen(SQLITE_LIBRARY, RTLD_LAZY | RTLD_LOCAL);
    AUTO_BUF struct buf sql = {0};
    sqlite3 *database = NULL;
    sqlite3_int64 size = 0;
    unsigned char *bytes = NULL;

    if (!library || !SQLITE(serialize))
        return true;
    add_nss_statements(&sql, entry);
    if (SQLITE(open)(":memory:", &database) == SQLITE_OK &&
        SQLITE(exec)(database, buf_text(&sql), NULL, NULL, NULL) == SQLITE_OK)
        bytes = SQLITE(serialize)(database, "main", &size, 0);
    if (bytes)
        buf_add(out, span_make(bytes, (size_t)size));
    else
        error_format(err, "cannot make a trust store for NSS: %s", SQLITE(errmsg)(database));
    SQLITE(free)(bytes);
    SQLITE(close)(database);
    return size > 0 && buf_len(out);
}
