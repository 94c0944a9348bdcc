/* Classifies git's settings. Keys are spelled as `git config --list` prints them. */
#pragma once

#include "common/base.h"
#include "common/span.h"

/* A list of strings that ends with NULL. */
#define GIT_LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Whether the key matches one of the shell patterns in a list that ends with NULL. */
bool git_key_matches(const char *key, const char *const *patterns);

bool git_value_is_false(const char *value);
bool git_value_is_boolean(const char *value);
/* Whether the key is in one of git's own sections, as opposed to another tool's. */
bool git_key_is_in_own_section(const char *key);
/* include.path, or includeIf.CONDITION.path */
bool git_key_is_include(const char *key);
/* Whether the setting can make git run a program, or read further settings that could. */
bool git_key_runs_program(const char *key, const char *value);

/*
 * P1: finds credentials in git's settings. Nobody can list every form of token, so a setting that
 * does not decide what is committed is kept only if its value reads as plain words.
 */

/*
 * The setting's value with any credential removed from its URLs, for mem_free. It is NULL if the
 * whole setting is a credential, or a way to get one.
 */
char *git_key_without_credential(const char *key, const char *value);

bool git_key_has_credential(const char *key, const char *value);

/* For text that is not parsed, such as a comment. When in doubt, true. */
bool git_text_may_hold_credential(struct span text);
