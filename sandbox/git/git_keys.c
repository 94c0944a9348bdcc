#include "sandbox/git/git_keys.h"

#include <fnmatch.h>

#include "common/buf.h"
#include "common/error.h"

static const char *const sections[] = {
    "add",       "advice",  "alias",  "am",       "apply",    "author",      "blame",     "branch",
    "checkout",  "clean",   "clone",  "color",    "column",   "commit",      "core",      "diff",
    "committer", "feature", "fetch",  "filter",   "format",   "gc",          "grep",      "help",
    "i18n",      "index",   "init",   "lfs",      "log",      "mailinfo",    "mailmap",   "merge",
    "notes",     "pack",    "pretty", "pull",     "push",     "protocol",    "rebase",    "remote",
    "rerere",    "revert",  "safe",   "stash",    "status",   "tag",         "submodule", "trailer",
    "transfer",  "url",     "user",   "worktree", "rev-list", "versionsort", "attr",      "hook",
};

/* From git-config(1), and git-lfs-config(5). */
static const char *const program_keys[] = {
    "include.path",
    "includeif.*",
    "core.hookspath",
    "core.worktree",
    "core.editor",
    "core.pager",
    "core.askpass",
    "core.gitproxy",
    "init.templatedir",
    "sequence.editor",
    "interactive.difffilter",
    "diff.external",
    "diff.*.textconv",
    "filter.*.clean",
    "filter.*.smudge",
    "filter.*.process",
    "merge.*.driver",
    "remote.*.uploadpack",
    "remote.*.receivepack",
    "remote.*.vcs",
    "uploadpack.packobjectshook",
    "gc.recentobjectshook",
    "protocol.*allow",
    "safe.*",
    "hook.*",
    "imap.tunnel",
    "instaweb.*",
    "sendemail.*smtpserver",
    "lfs.customtransfer.*",
    "lfs.extension.*",
    "lfs.*standalonetransferagent",
    "pull.twohead",
    "pull.octopus",
    "submodule.*.gitdir",
    "browser.*.path",
    "difftool.*.path",
    "mergetool.*.path",
    "man.*.path",
    "*.helper",
    "*.browser",
    "*.viewer",
    "*.tool",
    "*.guitool",
    "*.program",
    "*command",
    "*cmd",
    NULL,
};

/* These name a program unless they are true or false. */
static const char *const switch_keys[] = {"core.fsmonitor", "pager.*", NULL};
static const char *const url_keys[] = {"*.url", "*.pushurl", "branch.*remote", "remote.pushdefault",
                                       NULL};

bool git_key_matches(const char *key, const char *const *patterns)
{
    for (; *patterns; patterns++) {
        if (fnmatch(*patterns, key, 0) == 0)
            return true;
    }
    return false;
}

bool git_key_is_in_own_section(const char *key)
{
    struct span rest = span_of(key), section = span_take_until(&rest, '.');
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        if (span_equal(section, span_of(sections[i])))
            return true;
    }
    return false;
}

bool git_value_is_false(const char *value)
{
    return !value[0] || !strcasecmp(value, "false") || !strcasecmp(value, "no") ||
           !strcasecmp(value, "off") || !strcmp(value, "0");
}

bool git_value_is_boolean(const char *value)
{
    return git_value_is_false(value) || !strcasecmp(value, "true") || !strcasecmp(value, "yes") ||
           !strcasecmp(value, "on") || !strcmp(value, "1");
}

bool git_key_is_include(const char *key)
{
    return strcmp(key, "include.path") == 0 || fnmatch("includeif.*.path", key, 0) == 0;
}

/*
 * Even without "!", an alias can pass -c, name another alias, or give an option such as --exec or
 * --upload-pack. So an alias is harmless only if its command has no such option, or if all its
 * arguments are known.
 */
static bool is_plain_alias(const char *value)
{
    static const char *const with_any_arguments[] = {
        "add",  "blame",    "branch", "checkout", "cherry",  "commit",    "describe", "diff",
        "log",  "ls-files", "reflog", "reset",    "restore", "rev-parse", "rm",       "shortlog",
        "show", "stash",    "status", "switch",   "tag",     NULL};
    static const char *const with_known_arguments[] = {
        "cherry-pick", "fetch",  "grep",   "merge",     "mv",       "pull", "push",
        "rebase",      "remote", "revert", "submodule", "worktree", NULL};
    static const char *const known_arguments[] = {
        "-[ipv]",      "--abort",       "--all",     "--autosquash",
        "--autostash", "--continue",    "--ff-only", "--force-with-lease",
        "--init",      "--interactive", "--no-ff",   "--prune",
        "--rebase",    "--recursive",   "--skip",    "--tags",
        "list",        "update",        NULL};
    struct span rest = span_of(value);
    AUTO_FREE char *command = span_dup(span_take_until(&rest, ' '));

    if (git_key_matches(command, with_any_arguments)) {
        AUTO_BUF struct buf words = {0};
        /* Git removes quotes and backslashes, so they can stand in the middle of an option. */
        for (const char *c = value; *c; c++) {
            if (!strchr("\"'\\", *c))
                buf_add_byte(&words, *c);
        }
        /* --output, however it is shortened, can write a hook. */
        return !strstr(buf_text(&words), "--ou");
    }
    while (rest.len) {
        AUTO_FREE char *argument = span_dup(span_take_until(&rest, ' '));
        REQUIRE(git_key_matches(argument, known_arguments));
    }
    return git_key_matches(command, with_known_arguments);
}

bool git_key_runs_program(const char *key, const char *value)
{
    if (git_key_matches(key, switch_keys))
        return !git_value_is_boolean(value);
    /* "::" names a remote helper, and ext:: is one that runs any command. */
    if (git_key_matches(key, url_keys))
        return strstr(value, "::") && !strstr(value, "://[");
    if (fnmatch("alias.*", key, 0) == 0)
        return !is_plain_alias(value);
    /* A merge strategy is a program. */
    if (fnmatch("branch.*.mergeoptions", key, 0) == 0)
        return !git_key_matches(value, GIT_LIST("--no-ff", "--ff-only", "--squash", "--no-edit"));
    /* A line break in the format could add an `exec` line to a rebase's to-do list. */
    if (strcmp(key, "rebase.instructionformat") == 0)
        return git_key_matches(value, GIT_LIST("*%[nxbBw+]*", "*\n*"));
    return git_key_matches(key, program_keys) || fnmatch("url.*::*", key, 0) == 0 ||
           (fnmatch("submodule.*.update", key, 0) == 0 && value[0] == '!');
}
