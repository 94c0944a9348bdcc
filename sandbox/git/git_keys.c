#include "sandbox/git/git_keys.h"

#include <fnmatch.h>

#include "common/buf.h"
#include "common/error.h"

#define WORD_LENGTH_MAX 24
#define WORD_DIGITS_MAX 3   /* as in sha256 */
#define NUMBER_DIGITS_MAX 5 /* as in a port */
#define COMMAND_TOKEN_MIN 8 /* shorter ones are colours and format codes */
#define FILTER_TOKEN_MIN 20 /* higher, because a refused filter stops the agent's commits */
#define FILTER_PASSWORD_MIN 6

static const char *const sections[] = {
    "add",       "advice",  "alias",  "am",       "apply",    "author",      "blame",     "branch",
    "checkout",  "clean",   "clone",  "color",    "column",   "commit",      "core",      "diff",
    "committer", "feature", "fetch",  "filter",   "format",   "gc",          "grep",      "help",
    "i18n",      "index",   "init",   "lfs",      "log",      "mailinfo",    "mailmap",   "merge",
    "notes",     "pack",    "pretty", "pull",     "push",     "protocol",    "rebase",    "remote",
    "rerere",    "revert",  "safe",   "stash",    "status",   "tag",         "submodule", "trailer",
    "transfer",  "url",     "user",   "worktree", "rev-list", "versionsort", "attr",      "hook",
    NULL};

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
    AUTO_FREE char *section = span_dup(span_make(key, strcspn(key, ".")));
    return git_key_matches(section, sections);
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

/* Tools keep their own secrets in git's files: github.token, sendemail.smtpPass, imap.pass. */
static const char *const secret_words[] = {
    "token",       "pass",  "secret",        "cookie",  "private",
    "extraheader", "oauth", "authorization", "sslcert", NULL,
};
/* These count only at the end, because they also start words such as "path" and "author". */
static const char *const secret_endings[] = {"*key",  "*pat",        "*pwd",         "*pw", "*auth",
                                             "*cred", "*credential", "*credentials", NULL};

/* How the tokens of common hosts start, as they appear in aliases and helpers. */
static const char *const token_marks[] = {"ghp_",   "gho_",    "ghs_",           "ghu_",
                                          "glpat-", "bearer ", "authorization:", "github_pat_",
                                          "token=", "token:",  "password=",      NULL};

/* Git must not commit without these, so one that has a credential is replaced by `false`. */
static const char *const filter_keys[] = {"filter.*.clean", "filter.*.smudge", "filter.*.process",
                                          "merge.*.driver", "hook.*.command",  NULL};
/* These values are names, paths and refs, which need not look like words. */
static const char *const public_keys[] = {"user.name",       "user.email",
                                          "user.signingkey", "author.*",
                                          "committer.*",     "include.path",
                                          "includeif.*",     "core.worktree",
                                          "core.hookspath",  "trailer.*.key",
                                          "extensions.*",    "branch.*merge*",
                                          "remote.*.fetch",  NULL};

static bool mentions(const char *text, const char *const *words)
{
    for (; *words; words++) {
        if (strcasestr(text, *words))
            return true;
    }
    return false;
}

/* `name` is that of a setting, an option, a variable or a header. */
static bool is_secret_name(struct span name)
{
    AUTO_FREE char *lower = span_dup(name);
    for (char *c = lower; *c; c++)
        *c = ascii_lower(*c);
    return span_all(name, ascii_is_name_char) &&
           (mentions(lower, secret_words) || git_key_matches(lower, secret_endings));
}

static bool is_in_url(char c)
{
    return c != ' ' && !ascii_is_control(c);
}

/* The length of the user and password at the start of `rest`, which follows "://". */
static size_t measure_user(struct span rest)
{
    struct span url = span_take_while(&rest, is_in_url);
    struct span authority = span_head(url, span_find(url, '/'));
    struct span port = span_skip(authority, span_find(authority, ':') + 1);
    /* If no port follows the colon, the slash is in the password. */
    bool has_slash = !span_contains(authority, '@') && !span_contains(authority, '[') &&
                     !span_all(port, ascii_is_digit);
    struct span searched = has_slash ? url : authority;
    const char *at = searched.len ? memrchr(searched.ptr, '@', searched.len) : NULL;
    return at ? (size_t)(at - url.ptr) : 0;
}

/* Over HTTP the user name is often a token, so it is removed too. For SSH it is kept. */
static char *strip_urls(const char *text)
{
    AUTO_BUF struct buf out = {0};
    struct span rest = span_of(text);

    while (rest.len) {
        struct span before = span_take(&rest, span_search(rest, SPAN("://")) + 3);
        struct span user = span_take(&rest, measure_user(rest));
        buf_add(&out, before);
        if (span_ends_with(before, SPAN("ssh://")))
            buf_add(&out, span_take_until(&user, ':'));
        else if (user.len)
            span_take(&rest, 1);
    }
    return span_dup(buf_span(&out));
}

static bool is_not_alnum(char c)
{
    return !ascii_is_alnum(c);
}

static bool is_not_digit(char c)
{
    return !ascii_is_digit(c);
}

/* A small number, or letters with few changes of case and perhaps a version after them. */
static bool reads_as_word(struct span text)
{
    struct span letters = span_take_while(&text, ascii_is_letter);
    size_t humps = 0;

    for (size_t i = 1; i < letters.len; i++)
        humps += letters.ptr[i - 1] >= 'a' && letters.ptr[i] < 'a';
    return letters.len <= WORD_LENGTH_MAX && humps <= 1 + letters.len / 8 &&
           span_all(text, ascii_is_digit) &&
           text.len <= (letters.len ? WORD_DIGITS_MAX : NUMBER_DIGITS_MAX);
}

/* Whether the text has `shortest` letters and digits in a row that do not read as a word. */
static bool has_random_part(struct span text, size_t shortest)
{
    /* A path may have a hash in it, as in /nix/store. The others are public keys and digests. */
    AUTO_FREE char *copy = span_dup(text);
    REQUIRE(!git_key_matches(copy, GIT_LIST("/*/*", "~/*", "$HOME/*", "age1*", "*@sha256:*")));
    while (text.len) {
        span_take_while(&text, is_not_alnum);
        struct span part = span_take_while(&text, ascii_is_alnum);
        if (part.len >= shortest && !reads_as_word(part))
            return true;
    }
    return false;
}

/* Whether an argument is the secret itself, as opposed to a variable or file that holds it. */
static bool is_literal(struct span argument, bool is_filter)
{
    AUTO_FREE char *text = span_dup(argument);
    REQUIRE(!git_value_is_boolean(text) &&
            !git_key_matches(text, GIT_LIST("[-$`%~/.]*", "env:*", "file:*", "fd:*", "stdin")));
    /* A filter that removes passwords has "password=" in its pattern, with no real value. */
    return !is_filter || (argument.len >= FILTER_PASSWORD_MIN && !strchr(text, '/') &&
                          !span_all(argument, is_not_digit));
}

static bool is_in_argument(char c)
{
    return !strchr(" \t\r\n\"'\\;|&?!()<>", c);
}

static bool is_between_arguments(char c)
{
    return !is_in_argument(c);
}

static bool is_before_value(char c)
{
    return c != '=' && c != ':';
}

/* NAME=SECRET, "NAME: SECRET", --NAME SECRET, or an option that takes a password. */
static bool is_secret_argument(struct span before, struct span word, struct span next,
                               bool is_filter)
{
    AUTO_FREE char *text = span_dup(word);
    struct span value = word, name = span_take_while(&value, is_before_value);
    bool takes_value = value.len || text[0] == '-';

    value = span_skip(value, 1);
    if (span_equal(before, SPAN("-u")) || span_equal(before, SPAN("--user"))) {
        if (name.len && !span_all(value, ascii_is_digit) && is_literal(value, false))
            return true;
    }
    if (fnmatch("pass:?*", text, 0) == 0)
        return is_literal(value, false);
    if (span_equal(before, SPAN("sshpass")) && span_take_prefix(&word, SPAN("-p")))
        return is_literal(word.len ? word : next, false);
    if (span_equal_nocase(word, SPAN("bearer")) || span_equal_nocase(word, SPAN("basic")))
        return is_literal(next, true);
    return takes_value && is_secret_name(name) && is_literal(value.len ? value : next, is_filter);
}

static struct span take_argument(struct span *rest)
{
    span_take_while(rest, is_between_arguments);
    return span_take_while(rest, is_in_argument);
}

/* Quotes are ignored, so that a command inside `sh -c '...'` is read too. */
static bool command_has_secret(const char *command, size_t shortest, bool is_filter)
{
    struct span rest = span_of(command), before = SPAN(""), word = take_argument(&rest);

    while (word.len) {
        struct span next = take_argument(&rest);
        AUTO_FREE char *text = span_dup(word);
        /* The recipient of gpg or age is a public key. */
        bool is_public = span_equal(before, SPAN("-r")) || span_equal(before, SPAN("--recipient"));
        if (is_secret_argument(before, word, next, is_filter) ||
            (!is_public &&
             has_random_part(word, mentions(text, token_marks) ? MIN(shortest, COMMAND_TOKEN_MIN)
                                                               : shortest)))
            return true;
        before = word;
        word = next;
    }
    return false;
}

static bool value_has_secret(const char *key, const char *value)
{
    /* The names of aliases, formats and pagers are the user's choice. */
    bool is_free_name = git_key_matches(key, GIT_LIST("alias.*", "pretty.*", "pager.*"));
    const char *name = strrchr(key, '.') ?: key;

    if (git_key_matches(key, public_keys) || git_value_is_boolean(value))
        return false;
    if ((!is_free_name && is_secret_name(span_of(name))) ||
        (mentions(value, token_marks) && strncmp(value, "refs/", strlen("refs/")) != 0))
        return true;
    /* A size, such as http.postBuffer, is longer than other numbers. */
    if (fnmatch("http.*", key, 0) == 0 && span_all(span_of(value), ascii_is_digit))
        return false;
    if (!git_key_is_in_own_section(key) && !git_key_runs_program(key, value))
        return command_has_secret(value, NUMBER_DIGITS_MAX + 1, false);
    return (is_free_name || git_key_matches(key, GIT_LIST("*.args", "push.pushoption")) ||
            (git_key_runs_program(key, value) && !strstr(name, "url"))) &&
           command_has_secret(value, COMMAND_TOKEN_MIN, false);
}

char *git_key_without_credential(const char *key, const char *value)
{
    AUTO_FREE char *clean_key = strip_urls(key);

    /* As in url.https://TOKEN@host/.insteadOf */
    if (strcmp(clean_key, key) != 0 || fnmatch("credential.*", key, 0) == 0)
        return NULL;
    /* A proxy may be given without a scheme. */
    if (fnmatch("*.proxy", key, 0) == 0)
        return !strstr(value, "://") && strchr(value, '@') ? mem_strdup(strrchr(value, '@') + 1)
                                                           : strip_urls(value);
    AUTO_FREE char *clean = strip_urls(value);
    /* Git's protocol has no use for a query string, so assume that it carries a token. */
    if (git_key_matches(clean, GIT_LIST("http://*", "https://*")) && !strchr(clean, ' '))
        *strchrnul(clean, '?') = '\0';
    if (git_key_matches(key, filter_keys))
        return mem_strdup(command_has_secret(clean, FILTER_TOKEN_MIN, true) ? "false" : clean);
    return value_has_secret(key, clean) ? NULL : TAKE(clean);
}

bool git_key_has_credential(const char *key, const char *value)
{
    AUTO_FREE char *clean = git_key_without_credential(key, value);
    return !clean || strcmp(clean, value) != 0;
}

bool git_text_may_hold_credential(struct span text)
{
    AUTO_FREE char *copy = span_dup(text);
    AUTO_FREE char *clean = strip_urls(copy);
    AUTO_BUF struct buf joined = {0};

    /* Drop the blanks before "=", so that "key = value" reads as an assignment. */
    for (const char *c = copy; *c; c++) {
        size_t blanks = strspn(c, " \t");
        c += blanks ? blanks - 1 : 0;
        if (!blanks || c[1] != '=')
            buf_add_byte(&joined, *c);
    }
    return strlen(clean) != text.len || strstr(copy, "\\\n") || strstr(copy, "\\\r") ||
           mentions(copy, secret_words) || mentions(copy, token_marks) ||
           strcasestr(copy, "credential") || strcasestr(copy, "proxy") ||
           command_has_secret(buf_text(&joined), NUMBER_DIGITS_MAX + 1, false);
}
