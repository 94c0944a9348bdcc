/* The files of a session's directory. The broker and `serve` write them; `enter` reads them. */
#pragma once

#define DIRECTORY_SOCKET "postern.sock"
#define DIRECTORY_BUNDLE "postern-ca.pem"
#define DIRECTORY_JAVA_STORE "postern-ca.jks"
#define DIRECTORY_SESSION_FILE "postern-session.json" /* see cli/serve/declared.h */
