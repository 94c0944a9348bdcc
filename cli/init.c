/* postern init: writes the example policy. */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <unistd.h>

#include "cli/cmdline/command.h"
#include "common/file.h"
#include "common/log.h"
#include "policy/file/locate.h"

__asm__(".pushsection .rodata\n"
        "example_policy:\n"
        ".incbin \"config/postern.example.yaml\"\n"
        ".byte 0\n"
        ".popsection\n");
extern const char example_policy[] __attribute__((visibility("hidden")));

static bool write_example(const char *path, struct error *err)
{
    AUTO_FREE char *copy = mem_strdup(path);
    TRY(file_make_directory(dirname(copy), 0700, err));

    AUTO_FD int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 && errno == EEXIST)
        return FAIL(err,
                    "%s is already there and stays as it is; edit it, or name a new file "
                    "with --config",
                    path);
    if (fd < 0)
        return FAIL_ERRNO(err, "cannot write %s", path);
    if (file_write_fd(fd, span_of(example_policy), err))
        return true;
    unlink(path);
    return FAIL_WITHIN(err, "cannot write %s", path);
}

static enum status run(const struct arguments *arguments, struct error *err)
{
    AUTO_FREE char *path = policy_locate_new(arguments_value(arguments, "config"), err);
    if (!path)
        return STATUS_USAGE;
    if (!write_example(path, err))
        return STATUS_FAILED;
    log_line("wrote %s; edit it, then run `postern check`", path);
    return STATUS_GOOD;
}

const struct command command_init = {
    .name = "init",
    .summary = "Write an example policy file",
    .details = "It goes to --config, else POSTERN_CONFIG, else ~/.config/postern/postern.yaml.\n"
               "A file that is already there is never replaced.",
    .run = run,
};
