/* The kinds that kind_of chooses among. */
#pragma once

#include "broker/secrets/types/type.h"

extern const struct kind_driver kind_oauth2, kind_github_app, kind_google;
