#include "broker/ca_file.h"

#include <errno.h>
#include <sys/stat.h>

#include "common/file.h"

#define KEY_FILE "ca-key.pem"
#define KEY_FILE_MAX (64 * KIB)

static struct ca *create(const char *path, struct error *err)
{
    AUTO_BUF struct buf pem = {0};
    struct ca *ca = ca_new(clock_wall(), err);
    if (!ca || (ca_add_pem(ca, &pem, err) && file_replace(path, buf_span(&pem), 0600, err)))
        return ca;
    ca_free(ca);
    return NULL;
}

struct ca *authority_open(const char *directory, struct error *err)
{
    AUTO_FREE char *path = mem_format("%s/" KEY_FILE, directory);
    AUTO_BUF struct buf pem = {0};
    struct stat status = {0};

    if (stat(path, &status) < 0 && errno == ENOENT)
        return create(path, err);
    if (!file_read(path, KEY_FILE_MAX, &pem, err))
        return NULL;
    if (status.st_mode & (S_IRWXG | S_IRWXO)) {
        error_format(err, "others may read the CA's key in %s; chmod 600 it, or remove it", path);
        return NULL;
    }
    struct ca *ca = ca_from_pem(buf_span(&pem), clock_wall(), err);
    if (!ca)
        error_format_prefix(err, "cannot use the CA in %s (remove it to have a new one)", path);
    return ca;
}
