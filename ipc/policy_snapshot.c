#include "ipc/policy_snapshot.h"

#include <unistd.h>

#include "common/encode.h"
#include "policy/file/load.h"

/* An upgrade can replace postern-broker under a running `serve`. */
#define SNAPSHOT_VERSION 1

static json_t *encode(struct span bytes)
{
    AUTO_BUF struct buf text = {0};
    base64_encode(&text, bytes);
    return json_string(buf_text(&text));
}

bool snapshot_save(const struct snapshot *snapshot, int fd, struct error *err)
{
    const struct file_stamp *stamp = &snapshot->stamp;
    if (ftruncate(fd, 0) < 0 || lseek(fd, 0, SEEK_SET) < 0)
        return FAIL_ERRNO(err, "cannot clear the last snapshot");

    json_auto_t *document = mem_check(json_pack(
        "{s:i, s:O, s:O, s:O, s:[IIIII], s:o, s:o}", "version", SNAPSHOT_VERSION, "files",
        snapshot->files, "registries", snapshot->registries, "chosen_sources",
        snapshot->chosen_sources, "stamp", (json_int_t)stamp->device, (json_int_t)stamp->inode,
        (json_int_t)stamp->size, (json_int_t)stamp->changed_seconds,
        (json_int_t)stamp->changed_nanoseconds, "trust", encode(buf_span(&snapshot->trust)),
        "roots", encode(buf_span(&snapshot->roots))));
    AUTO_FREE char *text = json_dumps(document, JSON_COMPACT);
    if (!text)
        return FAIL(err, "the path of a file that the policy names is not UTF-8; rename it");
    return file_write_fd(fd, span_of(text), err);
}

bool snapshot_exists(int fd)
{
    return lseek(fd, 0, SEEK_END) > 0;
}

bool snapshot_restore(struct snapshot *snapshot, int fd, struct error *err)
{
    /* Several processes read one snapshot at once, so none may use the shared file offset. */
    size_t size = (size_t)MAX(lseek(fd, 0, SEEK_END), 0);
    AUTO_FREE char *text = mem_alloc(size + 1);
    if (pread(fd, text, size, 0) < 0)
        return FAIL_ERRNO(err, "it cannot be read");

    json_auto_t *document = json_loads(text, 0, NULL);
    json_int_t stamp[5];
    const char *trust, *roots;
    if (json_integer_value(json_object_get(document, "version")) != SNAPSHOT_VERSION ||
        json_unpack(document, "{s:O, s:O, s:O, s:[IIIII], s:s, s:s}", "files", &snapshot->files,
                    "registries", &snapshot->registries, "chosen_sources",
                    &snapshot->chosen_sources, "stamp", &stamp[0], &stamp[1], &stamp[2], &stamp[3],
                    &stamp[4], "trust", &trust, "roots", &roots) < 0 ||
        !base64_decode(&snapshot->trust, span_of(trust)) ||
        !base64_decode(&snapshot->roots, span_of(roots))) {
        snapshot_free(snapshot);
        return FAIL(err, "it is incomplete, or from another version of Postern");
    }
    snapshot->stamp = (struct file_stamp){stamp[0], stamp[1], stamp[2], stamp[3], stamp[4]};
    return true;
}

int snapshot_create(json_t *files, json_t *registries, struct file_stamp stamp, struct error *err)
{
    json_auto_t *none = mem_check(json_object());
    const struct snapshot snapshot = {files, registries ?: none, none, stamp};
    AUTO_FD int fd = file_in_memory(SPAN(""), err);
    return fd >= 0 && snapshot_save(&snapshot, fd, err) ? file_take(&fd) : -1;
}

struct policy *snapshot_load_policy(int fd, const char *path, json_t *run, struct file_stamp *stamp,
                                    struct error *err)
{
    AUTO(snapshot_free) struct snapshot snapshot = {0};
    /* P7: the files are no fallback, since they may have changed. */
    if (!snapshot_restore(&snapshot, fd, err)) {
        error_format_prefix(err, "the policy that `postern` has loaded");
        return NULL;
    }
    if (stamp)
        *stamp = snapshot.stamp;
    return policy_load(&(struct load_options){path, run, snapshot.files, snapshot.registries}, err);
}

void snapshot_free(struct snapshot *snapshot)
{
    json_decref(snapshot->files);
    json_decref(snapshot->registries);
    json_decref(snapshot->chosen_sources);
    buf_free(&snapshot->trust);
    buf_free(&snapshot->roots);
    *snapshot = (struct snapshot){0};
}
