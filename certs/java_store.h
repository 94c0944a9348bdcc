/* A trust store for Java, which reads no PEM. The format is JKS, which every version takes. */
#pragma once

#include "common/buf.h"

/* Adds a store of the certificates in `pem`. They are copied, not parsed, so it is quick. */
void java_store_add(struct buf *out, struct span pem);
