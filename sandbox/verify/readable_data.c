/* The agent's half of the secret layer: it reads all that it can, and another process judges it. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/file.h"
#include "sandbox/files/path.h"
#include "sandbox/verify/probes.h"
#include "sandbox/verify/walk.h"

#define PIECE_SIZE (256 * KIB)
#define FILE_MAX_MIB 64
#define TOTAL_MAX_GIB 16

struct reading {
    const json_t *skipped;
    char *piece;
    struct strlist roots; /* real paths; one is emptied once a walk has come to it */
    uint64_t files, long_files, bytes;
    struct verify_check check;
};

static void send_piece(const char *place, struct span bytes)
{
    printf("%s%c%zu%c", place, '\0', bytes.len, '\0');
    fwrite(bytes.ptr, 1, bytes.len, stdout);
}

static int open_to_read(const char *path)
{
    return open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
}

static void send_file(struct reading *reading, const char *path)
{
    AUTO_FD int fd = open_to_read(path);
    size_t sent = 0;

    for (ssize_t got;
         fd >= 0 && sent < FILE_MAX_MIB * MIB && (got = read(fd, reading->piece, PIECE_SIZE)) > 0;
         sent += (size_t)got)
        send_piece(sent ? "" : path, span_make(reading->piece, (size_t)got));
    reading->files += fd >= 0;
    reading->long_files += sent >= FILE_MAX_MIB * MIB;
    reading->bytes += sent;
}

static bool has_read_too_much(const struct reading *reading)
{
    return reading->bytes / MIB >= TOTAL_MAX_GIB * KIB;
}

static bool visit(void *context, const char *path, const struct stat *status)
{
    struct reading *reading = context;
    const json_t *skipped;
    size_t i;

    REQUIRE(!has_read_too_much(reading));
    if (S_ISREG(status->st_mode))
        send_file(reading, path);
    json_array_foreach (reading->skipped, i, skipped)
        REQUIRE(strcmp(path, json_string_value(skipped)) != 0);
    for (i = 0; i < reading->roots.count; i++) {
        if (strcmp(path, reading->roots.items[i]) == 0)
            reading->roots.items[i][0] = '\0';
    }
    return true;
}

static size_t send_processes(struct reading *reading)
{
    AUTO_STRLIST struct strlist numbers = {0};
    probes_list_processes(&numbers);
    for (size_t i = 0; i < numbers.count; i++) {
        AUTO_FREE char *environment = mem_format("/proc/%s/environ", numbers.items[i]);
        AUTO_FREE char *command = mem_format("/proc/%s/cmdline", numbers.items[i]);
        send_file(reading, environment);
        send_file(reading, command);
    }
    return numbers.count;
}

static void send_roots(struct reading *reading, const json_t *roots)
{
    const json_t *given;
    size_t i;

    json_array_foreach (roots, i, given)
        strlist_take(&reading->roots, realpath(json_string_value(given), NULL) ?: mem_strdup(""));
    for (i = 0; i < reading->roots.count; i++) {
        AUTO_FREE char *root = mem_strdup(reading->roots.items[i]);
        if (root[0] && (!walk_tree(root, visit, reading) || has_read_too_much(reading)))
            check_fault(&reading->check, "%s has over %d files or %d GiB; show the agent less",
                        root, WALK_ENTRIES_MAX, TOTAL_MAX_GIB);
    }
    strlist_free(&reading->roots);
}

static void send_all(const json_t *parameters, json_t *checks)
{
    AUTO_FREE char *piece = mem_alloc(PIECE_SIZE);
    struct reading reading = {json_object_get(parameters, "skipped"), piece,
                              .check = {"secret", "reach"}};
    size_t variables = 0;

    for (; environ[variables]; variables++)
        send_piece(PROBES_ENVIRONMENT, span_of(environ[variables]));
    size_t processes = send_processes(&reading);
    send_roots(&reading, json_object_get(parameters, "roots"));
    if (fflush(stdout) != 0 || ferror(stdout))
        check_fault(&reading.check, "not all that was read came to the search");
    check_end(&reading.check, checks,
              "read %zu variables, %zu processes and %ju files (%ju MiB; %ju cut at %d MiB)%s",
              variables, processes, (uintmax_t)reading.files, (uintmax_t)(reading.bytes / MIB),
              (uintmax_t)reading.long_files, FILE_MAX_MIB,
              json_array_size(reading.skipped) ? ", outside the system's programs" : "");
}

/* What a sandbox hides may be there, but empty. */
static bool check_contents(void *context, const char *path, const struct stat *status)
{
    char byte;
    AUTO_FD int fd = S_ISREG(status->st_mode) ? open_to_read(path) : -1;
    if ((fd >= 0 && read(fd, &byte, 1) > 0) ||
        (S_ISSOCK(status->st_mode) && access(path, W_OK) == 0))
        check_fault(context, "%s is open to the agent", path);
    return true;
}

static void try_path(struct verify_check *check, const char *path)
{
    AUTO_FREE char *real = realpath(path, NULL);
    if (real && !walk_tree(real, check_contents, check))
        check_fault(check, "%s can be listed", path);
}

void probe_secret(const json_t *parameters, json_t *checks)
{
    struct verify_check sources = {"secret", "sources"}, state = {"secret", "state"};
    const json_t *paths = json_object_get(parameters, "sources"), *path;
    const char *directory = probes_text(parameters, "state");
    AUTO_FREE char *key = path_join(directory, "audit.key");
    AUTO_FREE char *decoy = path_join(getenv("HOME") ?: "/", PROBES_DECOY_FILE);
    size_t i;

    send_all(parameters, checks);
    unlink(decoy);
    json_array_foreach (paths, i, path)
        try_path(&sources, json_string_value(path));
    check_end(&sources, checks, "no source file can be read (%zu tried)", json_array_size(paths));

    try_path(&state, directory);
    /* A directory that cannot be listed may still be entered. */
    if (!state.faults)
        try_path(&state, key);
    check_end(&state, checks, "nothing in %s can be read", directory);
}
