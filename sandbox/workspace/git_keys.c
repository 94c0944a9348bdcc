#include "sandbox/workspace/git_keys.h"

#include <fnmatch.h>

#define TOKEN_LENGTH_MIN 8

/* Tools keep their own secrets in git's files: github.token, sendemail.smtpPass, imap.pass. */
static const char *const secret_words[] = {
    "token",     "pass",          "secret", "apikey",  "api-key",
    "accesskey", "access-key",    "cookie", "private", "extraheader",
    "oauth",     "authorization", "sslkey", "sslcert", NULL,
};

/* How the tokens of common hosts start, as they appear in aliases and helpers. */
static const char *const token_marks[] = {"ghp_",   "gho_",    "ghs_",           "ghu_",
                                          "glpat-", "bearer ", "authorization:", "github_pat_",
                                          "token=", "token:",  "password=",      NULL};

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

static bool mentions(const char *text, const char *const *words)
{
    for (; *words; words++) {
        if (strcasestr(text, *words))
            return true;
    }
    return false;
}

bool git_value_is_false(const char *value)
{
    return !value[0] || !strcasecmp(value, "false") || !strcasecmp(value, "no") ||
           !strcasecmp(value, "off") || !strcmp(value, "0");
}

static bool is_boolean(const char *value)
{
    return git_value_is_false(value) || !strcasecmp(value, "true") || !strcasecmp(value, "yes") ||
           !strcasecmp(value, "on") || !strcmp(value, "1");
}

static bool is_in_authority(char c)
{
    return c != '/' && c != ' ' && !ascii_is_control(c);
}

/* Over HTTP a token is often the user name, so that goes too. For SSH it names the account. */
static char *strip_urls(const char *text)
{
    AUTO_BUF struct buf out = {0};
    struct span rest = span_of(text);

    while (rest.len) {
        struct span before = span_take(&rest, span_search(rest, SPAN("://")) + 3);
        struct span authority = span_take_while(&rest, is_in_authority);
        const char *at = authority.len ? memrchr(authority.ptr, '@', authority.len) : NULL;
        buf_add(&out, before);
        if (at) {
            struct span user = span_take(&authority, (size_t)(at - authority.ptr));
            if (span_ends_with(before, SPAN("ssh://")))
                buf_add(&out, span_take_until(&user, ':'));
            else
                span_take(&authority, 1);
        }
        buf_add(&out, authority);
    }
    return span_dup(buf_span(&out));
}

static bool is_in_token(char c)
{
    return ascii_is_alnum(c) || c == '_' || c == '-';
}

static bool is_not_digit(char c)
{
    return !ascii_is_digit(c);
}

/* Whether a long word with a digit in it follows one of the marks. */
static bool has_literal_token(const char *command)
{
    for (const char *const *mark = token_marks; *mark; mark++) {
        for (const char *at = command; (at = strcasestr(at, *mark)); at++) {
            struct span rest = span_of(at + strlen(*mark));
            rest = span_skip(rest, strspn(rest.ptr, " \"'"));
            struct span word = span_take_while(&rest, is_in_token);
            if (word.len >= TOKEN_LENGTH_MIN && !span_all(word, is_not_digit))
                return true;
        }
    }
    return false;
}

char *git_key_without_credential(const char *key, const char *value)
{
    AUTO_FREE char *clean_key = strip_urls(key);
    const char *name = strrchr(key, '.') ?: key;
    bool is_alias = strncmp(key, "alias.", strlen("alias.")) == 0;

    /* As in url.https://TOKEN@host/.insteadOf */
    if (strcmp(clean_key, key) != 0 || strncmp(key, "credential.", strlen("credential.")) == 0 ||
        (!is_alias && mentions(name, secret_words) && !is_boolean(value)))
        return NULL;
    /* A proxy may be given without a scheme. */
    if (strcmp(name, ".proxy") == 0 && !strstr(value, "://") && strchr(value, '@'))
        return mem_strdup(strrchr(value, '@') + 1);
    AUTO_FREE char *clean = strip_urls(value);
    /*
     * A filter that removes passwords mentions them, and without it they would be committed. One
     * that holds a token becomes a command that fails.
     */
    if (fnmatch("filter.*", key, 0) == 0)
        return mem_strdup(has_literal_token(clean) ? "false" : clean);
    /* A branch may be named anything. */
    return mentions(clean, token_marks) && strncmp(clean, "refs/", strlen("refs/")) != 0
               ? NULL
               : TAKE(clean);
}

bool git_text_may_hold_credential(struct span text)
{
    AUTO_FREE char *copy = span_dup(text);
    AUTO_FREE char *clean = strip_urls(copy);
    return strlen(clean) != text.len || strstr(copy, "\\\n") || strstr(copy, "\\\r") ||
           mentions(copy, secret_words) || mentions(copy, token_marks) ||
           strcasestr(copy, "credential") || strcasestr(copy, "proxy");
}

bool git_key_is_include(const char *key)
{
    return strcmp(key, "include.path") == 0 || fnmatch("includeif.*.path", key, 0) == 0;
}

bool git_key_runs_program(const char *key, const char *value)
{
    if (git_key_matches(key, switch_keys))
        return !is_boolean(value);
    /* "::" names a remote helper, and ext:: is one that runs any command. */
    if (git_key_matches(key, url_keys))
        return strstr(value, "::") && !strstr(value, "://[");
    /* Even without "!", an alias can pass -c or --exec. */
    return git_key_matches(key, program_keys) || fnmatch("alias.*", key, 0) == 0 ||
           fnmatch("url.*::*", key, 0) == 0 ||
           (fnmatch("submodule.*.update", key, 0) == 0 && value[0] == '!');
}
