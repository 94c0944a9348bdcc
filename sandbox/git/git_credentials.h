/*
 * P1: finds credentials in git's settings. Nobody can list every form of token, so a setting that
 * does not decide what is committed is kept only if its value reads as plain words.
 */
#pragma once

#include "common/span.h"

/*
 * The setting's value with any credential removed from its URLs, for mem_free. It is NULL if the
 * whole setting is a credential, or a way to get one.
 */
char *git_key_without_credential(const char *key, const char *value);

bool git_key_has_credential(const char *key, const char *value);

/* For text that is not parsed, such as a comment. When in doubt, true. */
bool git_text_may_hold_credential(struct span text);
