/* What git's settings mean for safety. Keys are spelled as `git config --list` prints them. */
#pragma once

#include "common/buf.h"

/* Whether the key matches one of the shell patterns in a list that ends with NULL. */
bool git_key_matches(const char *key, const char *const *patterns);

/*
 * The setting's value with any credential taken out of its URLs, for mem_free; or NULL if the whole
 * setting is a credential, or a way to get one.
 */
char *git_key_without_credential(const char *key, const char *value);
bool git_key_has_credential(const char *key, const char *value);
/* For text that is not parsed, such as a comment. When in doubt, true. */
bool git_text_may_hold_credential(struct span text);

bool git_value_is_false(const char *value);
bool git_value_is_boolean(const char *value);
/* Whether the section is one of those in which git keeps how it works on a repository. */
bool git_key_is_in_own_section(const char *key);
/* include.path, or includeIf.CONDITION.path */
bool git_key_is_include(const char *key);
/* Whether the setting can make git run a program, or read settings from elsewhere that could. */
bool git_key_runs_program(const char *key, const char *value);
