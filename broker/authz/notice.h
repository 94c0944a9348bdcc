/* Tells whoever watches standard error that a request waits. */
#pragma once

#include "broker/broker.h"

/* At most once a second, since an agent decides how often. */
void notice_give(struct broker *broker, const struct request *request);
