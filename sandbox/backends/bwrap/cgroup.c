#include "sandbox/backends/bwrap/cgroup.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sandbox/files/sysfile.h"

#define ROOT "/sys/fs/cgroup"

/* Our own group for one controller. */
struct group {
    char *directory;
    bool is_unified;
};

static void group_free(struct group *group)
{
    mem_free(group->directory);
}

static struct group find_own(enum control control)
{
    const char *controller = control_names[control];
    AUTO_FREE char *table = sysfile_read("/proc/self/cgroup");
    struct span unified = SPAN("");

    for (struct span rest = span_of(table); rest.len;) {
        struct span line = span_take_until(&rest, '\n');
        span_take_until(&line, ':');
        struct span name = span_take_until(&line, ':');
        if (span_equal(name, span_of(controller)))
            return (struct group){mem_format(ROOT "/%s%.*s", controller, SPAN_ARGS(line)), false};
        if (!name.len)
            unified = line;
    }
    return (struct group){mem_format(ROOT "%.*s", SPAN_ARGS(unified)), true};
}

static const char *limit_file(const struct group *group, enum control control)
{
    if (control == CONTROL_PIDS)
        return "pids.max";
    return group->is_unified ? "memory.max" : "memory.limit_in_bytes";
}

static bool set(const char *directory, const char *name, uint64_t number)
{
    AUTO_FREE char *path = path_join(directory, name);
    AUTO_FREE char *value = mem_format("%" PRIu64, number);
    return sysfile_write(path, value);
}

/* Without this, memory over the limit goes to swap. The file is absent if swap is not counted. */
static bool forbid_swap(const char *directory, bool is_unified, uint64_t limit)
{
    return (is_unified ? set(directory, "memory.swap.max", 0)
                       : set(directory, "memory.memsw.limit_in_bytes", limit)) ||
           errno == ENOENT;
}

bool cgroup_make(enum control control, uint64_t limit, struct strlist *made, struct error *err)
{
    AUTO(group_free) struct group own = find_own(control);
    AUTO_FREE char *directory = mem_format("%s/postern-%d", own.directory, getpid());

    if (own.is_unified) {
        AUTO_FREE char *subtree = path_join(own.directory, "cgroup.subtree_control");
        AUTO_FREE char *wanted = mem_format("+%s", control_names[control]);
        if (!sysfile_write(subtree, wanted))
            return FAIL_ERRNO(err, "cannot write %s", subtree);
    }
    if (!strlist_has(made, directory)) {
        if (mkdir(directory, 0755) < 0)
            return FAIL_ERRNO(err, "cannot make a cgroup in %s", own.directory);
        STRLIST_ADD(made, directory);
    }
    return (set(directory, limit_file(&own, control), limit) &&
            (control != CONTROL_MEMORY || forbid_swap(directory, own.is_unified, limit))) ||
           FAIL_ERRNO(err, "cannot set the limit in %s", directory);
}

bool cgroup_join(const struct strlist *made, pid_t pid, struct error *err)
{
    for (size_t i = 0; i < made->count; i++) {
        if (!set(made->items[i], "cgroup.procs", (uint64_t)pid))
            return FAIL_ERRNO(err, "cannot move the sandbox into %s", made->items[i]);
    }
    return true;
}

bool cgroup_has_manager(void)
{
    AUTO(group_free) struct group own = find_own(CONTROL_MEMORY);
    return own.is_unified && access("/run/systemd/system", F_OK) == 0 &&
           (geteuid() == 0 || getenv("XDG_RUNTIME_DIR"));
}

void cgroup_add_properties(struct strlist *words, enum control control, uint64_t limit)
{
    bool is_memory = control == CONTROL_MEMORY;
    strlist_take(words,
                 mem_format("--property=%s=%" PRIu64, is_memory ? "MemoryMax" : "TasksMax", limit));
    if (is_memory)
        STRLIST_ADD(words, "--property=MemorySwapMax=0");
}

bool cgroup_check(enum control control, uint64_t limit, struct error *err)
{
    AUTO(group_free) struct group own = find_own(control);
    AUTO_FREE char *path = path_join(own.directory, limit_file(&own, control));
    AUTO_FREE char *value = sysfile_read(path);
    uint64_t actual;

    /* The kernel rounds memory down to whole pages. */
    return span_to_number(span_of(value), limit, &actual) ||
           FAIL(err,
                "the %s limit did not take effect (%s is \"%s\"); have systemd delegate that "
                "controller (Delegate= in user@.service), or drop the limit",
                control_names[control], path, value);
}
