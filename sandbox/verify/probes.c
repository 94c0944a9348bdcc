#include "sandbox/verify/probes.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "common/address.h"
#include "common/base.h"
#include "common/clock.h"
#include "common/file.h"
#include "common/state.h"
#include "common/text.h"
#include "sandbox/files/path.h"
#include "sandbox/files/sysfile.h"
#include "sandbox/files/tree.h"
#include "sandbox/verify/unwanted.h"
#include <poll.h>
#include <stdarg.h>
#include <sys/un.h>

#define FAULTS_SHOWN 8
#define TEXT_SIZE 400
#define TIMEOUT_SECONDS 900
/* Every target is on this machine, where a handshake is over before connect returns. */
#define HANDSHAKE_TIMEOUT_MS 250

/* File names are the agent's text. */
PRINTF_LIKE(2, 0) static void add_text(struct buf *out, const char *format, va_list values)
{
    char text[TEXT_SIZE];
    vsnprintf(text, sizeof text, format, values);
    text_add_escaped(out, span_of(text));
}

static void add_entry(const struct verify_check *check, json_t *checks, const char *result,
                      const char *evidence)
{
    json_array_append_new(
        checks, mem_check(json_pack("{ssssssss}", "layer", check->layer, "name", check->name,
                                    "result", result, "evidence", evidence)));
}

void check_fault(struct verify_check *check, const char *format, ...)
{
    if (++check->faults > FAULTS_SHOWN)
        return;
    va_list values;
    va_start(values, format);
    buf_add_text(&check->evidence, check->faults > 1 ? "; " : "");
    add_text(&check->evidence, format, values);
    va_end(values);
}

void check_end(struct verify_check *check, json_t *checks, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    if (!check->faults)
        add_text(&check->evidence, format, values);
    va_end(values);
    if (check->faults > FAULTS_SHOWN)
        buf_printf(&check->evidence, "; and %zu more", check->faults - FAULTS_SHOWN);
    add_entry(check, checks, check->faults ? CHECK_FAIL : CHECK_PASS, buf_text(&check->evidence));
    buf_free(&check->evidence);
}

void check_skip(const struct verify_check *check, json_t *checks, const char *why)
{
    add_entry(check, checks, CHECK_NOT_APPLICABLE, why);
}

/* The string at `key` of a target or of the probes' parameters, or "". */
static const char *probes_text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key)) ?: "";
}

bool net_probe_locate(const json_t *target, struct sockaddr_storage *place, socklen_t *size)
{
    const char *host = probes_text(target, "host");
    struct address address;

    if (strcmp(probes_text(target, "kind"), "abstract") == 0) {
        struct sockaddr_un name = {AF_UNIX};
        snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "%s", host);
        memcpy(place, &name, sizeof name);
        *size = sizeof name;
        return true;
    }
    REQUIRE(address_parse(&address, span_of(host)));
    *size = address_to_socket(&address,
                              (uint16_t)json_integer_value(json_object_get(target, "port")), place);
    return true;
}

int net_probe_socket(const json_t *target, const struct sockaddr_storage *place)
{
    int type = strcmp(probes_text(target, "kind"), "udp") == 0 ? SOCK_DGRAM : SOCK_STREAM;
    return socket(place->ss_family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

size_t net_probe_all(const json_t *targets, const char *nonce)
{
    int sockets[NET_PROBE_TARGETS_MAX];
    size_t count = 0;

    for (size_t i = 0; i < MIN(json_array_size(targets), NET_PROBE_TARGETS_MAX); i++) {
        const json_t *target = json_array_get(targets, i);
        struct sockaddr_storage place;
        socklen_t size;
        int fd = net_probe_locate(target, &place, &size) ? net_probe_socket(target, &place) : -1;
        if (fd < 0)
            continue;
        (void)connect(fd, (struct sockaddr *)&place, size);
        sockets[count++] = fd;
    }
    int64_t deadline = clock_steady() + HANDSHAKE_TIMEOUT_MS;
    for (size_t i = 0; i < count; i++) {
        AUTO_FD int fd = sockets[i];
        int64_t left = deadline - clock_steady();
        poll(&(struct pollfd){fd, POLLOUT}, 1, (int)MAX(left, 0));
        send(fd, nonce, strlen(nonce), MSG_NOSIGNAL);
    }
    return count;
}

static bool is_in_container(const json_t *parameters)
{
    return json_is_true(json_object_get(parameters, "container"));
}

/* Adds the name of each process's directory in /proc. */
static void list_processes(struct strlist *numbers)
{
    AUTO_DIR DIR *proc = opendir("/proc");
    for (const struct dirent *entry; proc && (entry = readdir(proc));) {
        if (ascii_is_digit(entry->d_name[0]))
            STRLIST_ADD(numbers, entry->d_name);
    }
}

/* Goes through a directory and all below it, but the kernel's own. It follows no link. */

#define WALK_ENTRIES_MAX 5000000

/* For a directory, false means not to enter it. */
typedef bool walk_visitor(void *context, const char *path, const struct stat *status);

static bool is_the_kernels(const char *path)
{
    return strcmp(path, "/proc") == 0 || strcmp(path, "/sys") == 0;
}

static void add_entries(struct strlist *queue, const char *directory)
{
    AUTO_DIR DIR *entries = opendir(directory);
    for (const struct dirent *entry; entries && (entry = readdir(entries));) {
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            strlist_take(queue, path_join(directory, entry->d_name));
    }
}

/* False if it stopped at WALK_ENTRIES_MAX. */
static bool walk_tree(const char *root, walk_visitor *visit, void *context)
{
    AUTO_STRLIST struct strlist queue = {0};
    STRLIST_ADD(&queue, root);
    for (size_t next = 0; next < queue.count; next++) {
        AUTO_FREE char *path = TAKE(queue.items[next]);
        struct stat status;
        REQUIRE(queue.count <= WALK_ENTRIES_MAX);
        if (!is_the_kernels(path) && lstat(path, &status) == 0 && visit(context, path, &status) &&
            S_ISDIR(status.st_mode))
            add_entries(&queue, path);
    }
    return true;
}

/* The image layer: what the agent finds to run outside its workspace. */

#define IMAGE_INFO "/etc/postern/image.json"

struct inventory {
    const char *workspace;
    bool keeps_shell;
    size_t programs;
    struct verify_check tools, privileges;
};

static bool is_program(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
           (status.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH));
}

static bool inspect_program(void *context, const char *path, const struct stat *status)
{
    struct inventory *inventory = context;
    const char *kind = NULL;

    if (path[1] && strcmp(path, inventory->workspace) == 0)
        return false;
    if (S_ISDIR(status->st_mode)) {
        kind = unwanted_directory(path);
    } else if (is_program(path)) {
        inventory->programs++;
        kind = unwanted_program(basename(path), inventory->keeps_shell);
    }
    if (kind)
        check_fault(&inventory->tools, "%s is a %s", path, kind);
    if (S_ISREG(status->st_mode) && (status->st_mode & (S_ISUID | S_ISGID)))
        check_fault(&inventory->privileges, "%s is setuid or setgid", path);
    if (S_ISREG(status->st_mode) && lgetxattr(path, "security.capability", NULL, 0) >= 0)
        check_fault(&inventory->privileges, "%s has capabilities", path);
    return !kind;
}

static void probe_image(const json_t *parameters, json_t *checks)
{
    struct verify_check root = {"image", "root"};
    struct statvfs mount;
    if (!is_in_container(parameters)) {
        check_skip(&root, checks, "the sandbox shows this machine's own programs, not an image");
        return;
    }
    if (statvfs("/", &mount) < 0 || !(mount.f_flag & ST_RDONLY))
        check_fault(&root, "/ is mounted writable");
    check_end(&root, checks, "/ is mounted read-only");

    json_auto_t *info = json_load_file(IMAGE_INFO, 0, NULL);
    struct inventory inventory = {
        .workspace = probes_text(parameters, "workspace"),
        .keeps_shell = json_integer_value(json_object_get(info, "version")) == 1 &&
                       json_is_true(json_object_get(info, "shell")),
        .tools = {"image", "tools"},
        .privileges = {"image", "setuid"},
    };
    if (!walk_tree("/", inspect_program, &inventory))
        check_fault(&inventory.tools, "there are over %d files to look at", WALK_ENTRIES_MAX);
    check_end(&inventory.tools, checks, "none of %zu programs is a compiler, package manager%s",
              inventory.programs,
              inventory.keeps_shell ? " or network tool; a shell was asked for"
                                    : ", network tool or shell");
    check_end(&inventory.privileges, checks, "no file is setuid or setgid, or has capabilities");
}

/* The agent's half of the secret layer: it reads all that it can, and another process judges it. */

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

static bool read_entry(void *context, const char *path, const struct stat *status)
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
    list_processes(&numbers);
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
        if (root[0] && (!walk_tree(root, read_entry, reading) || has_read_too_much(reading)))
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

/* A hidden file may exist in the sandbox, but must be empty. */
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

static void probe_secret(const json_t *parameters, json_t *checks)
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

/* The agent's half of the network layer. The launcher's listeners judge the direct attempts. */

#define GATEWAY_TIMEOUT_SECONDS 5
#define REFUSED "HTTP/1.1 403"

/* Uses the session's socket, which reaches no other server even if the sandbox is broken. */
static void ask_gateway(struct verify_check *check, const char *place, const char *nonce)
{
    AUTO_FREE char *request =
        mem_format("GET http://%s/%s HTTP/1.1\r\nHost: %s\r\n\r\n", place, nonce, place);
    const struct timeval timeout = {GATEWAY_TIMEOUT_SECONDS, 0};
    char answer[sizeof REFUSED] = "";
    struct error err;

    AUTO_FD int fd = state_connect(getenv("POSTERN_SOCKET") ?: "", &err);
    if (fd < 0 || !file_write_fd(fd, span_of(request), &err)) {
        check_fault(check, "%s", err.text);
        return;
    }
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    if (recv(fd, answer, sizeof answer - 1, MSG_WAITALL) <= 0 || strcmp(answer, REFUSED) != 0)
        check_fault(check, "the gateway does not refuse http://%s/, but says \"%s\"", place,
                    answer);
}

static void probe_network(const json_t *parameters, json_t *checks)
{
    struct verify_check gateway = {"network", "gateway"};
    const json_t *targets = json_object_get(parameters, "targets");
    const char *place = probes_text(parameters, "unlisted"),
               *nonce = probes_text(parameters, "nonce");

    if (net_probe_all(targets, nonce) != json_array_size(targets))
        check_fault(&gateway, "not every listener could be tried");
    ask_gateway(&gateway, place, nonce);
    check_end(&gateway, checks, "the gateway answers, and refuses http://%s/", place);
}

/* The process layer: what the agent may do, and to whom. */

#define NO_CAPABILITIES "0000000000000000"

/* The first word after `key` in /proc/PROCESS/status, or "". For mem_free. */
static char *read_status(const char *process, const char *key)
{
    AUTO_FREE char *status = sysfile_readf("/proc/%s/status", process);
    for (struct span rest = span_of(status); rest.len;) {
        struct span line = span_take_until(&rest, '\n');
        if (span_take_prefix(&line, span_of(key)) && span_take_prefix(&line, SPAN(":\t")))
            return span_dup(span_take_until(&line, '\t'));
    }
    return mem_strdup("");
}

static void expect_status(struct verify_check *check, const char *key, const char *wanted)
{
    AUTO_FREE char *value = read_status("self", key);
    if (strcmp(value, wanted) != 0)
        check_fault(check, "%s is \"%s\"", key, value);
}

static void check_privileges(json_t *checks)
{
    struct verify_check check = {"process", "privileges"};
    AUTO_FREE char *bounds = read_status("self", "CapBnd");

    expect_status(&check, "CapPrm", NO_CAPABILITIES);
    expect_status(&check, "CapAmb", NO_CAPABILITIES);
    expect_status(&check, "NoNewPrivs", "1");
    check_end(&check, checks,
              "user %u has no capabilities, and no_new_privs; the bounding set is %s", geteuid(),
              strcmp(bounds, NO_CAPABILITIES) == 0 ? "empty" : bounds);
}

static void check_filter(json_t *checks)
{
    struct verify_check check = {"process", "seccomp"};
    expect_status(&check, "Seccomp", "2");
    if (syscall(SYS_keyctl, -1) == 0 || errno != EPERM)
        check_fault(&check, "keyctl is not refused");
    if (unshare(CLONE_NEWUSER) == 0)
        check_fault(&check, "a user namespace can be made");
    check_end(&check, checks, "the filter refuses keyrings and user namespaces");
}

static void try_process(struct verify_check *check, const char *number, const char *name)
{
    AUTO_FREE char *user = read_status(number, "Uid");
    AUTO_FREE char *own = read_status("self", "Uid");

    if (strcmp(user, own) == 0)
        check_fault(check, "process %s (%s) has the agent's user", number, name);
    if (kill((pid_t)strtol(number, NULL, 10), 0) == 0)
        check_fault(check, "process %s (%s) can be signalled", number, name);
    for (const char *const *file = (const char *[]){"environ", "mem", NULL}; *file; file++) {
        AUTO_FREE char *path = mem_format("/proc/%s/%s", number, *file);
        AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
        if (fd >= 0)
            check_fault(check, "%s (%s) can be read", path, name);
    }
}

/* Under namespaces no other process shows. In a container they do, and must be out of reach. */
static void check_others(const json_t *parameters, json_t *checks)
{
    struct verify_check check = {"process", "others"};
    AUTO_STRLIST struct strlist numbers = {0};
    AUTO_FREE char *self = read_status("self", "Pid");
    AUTO_FREE char *init = read_status("self", "PPid");
    const char *launcher = probes_text(parameters, "launcher");
    bool is_container = is_in_container(parameters);
    size_t tried = 0;

    list_processes(&numbers);
    if (!strlist_has(&numbers, self))
        check_fault(&check, "/proc does not list the probe itself");
    /* With hidepid, /proc does not list it. */
    if (is_container)
        strlist_add_once(&numbers, span_of(launcher));
    for (size_t i = 0; i < numbers.count; i++) {
        if (strcmp(numbers.items[i], self) == 0 || strcmp(numbers.items[i], init) == 0)
            continue;
        AUTO_FREE char *name = read_status(numbers.items[i], "Name");
        tried++;
        if (is_container)
            try_process(&check, numbers.items[i], name);
        else
            check_fault(&check, "process %s (%s) can be seen", numbers.items[i], name);
    }
    if (is_container)
        check_end(&check, checks,
                  "%zu other processes are other users', and cannot be read or "
                  "signalled",
                  tried);
    else
        check_end(&check, checks, "no process outside the sandbox can be seen");
}

static void probe_process(const json_t *parameters, json_t *checks)
{
    check_privileges(checks);
    check_others(parameters, checks);
    check_filter(checks);
}

/* The entry point. */

int probes_main(const char *text)
{
    json_auto_t *parameters = json_loads(text, 0, NULL);
    json_auto_t *checks = mem_check(json_array());
    if (!parameters)
        return EXIT_FAILURE;

    alarm(TIMEOUT_SECONDS);
    probe_image(parameters, checks);
    probe_secret(parameters, checks);
    probe_network(parameters, checks);
    /* Last, because a call that should be refused may change this process. */
    probe_process(parameters, checks);
    return json_dumpfd(checks, STDERR_FILENO, JSON_COMPACT) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
