#include "sandbox/verify/unwanted.h"

#include <fnmatch.h>
#include <stddef.h>

/* For fnmatch with FNM_EXTMATCH, which mistakes a * that ends a choice if a group follows. */
#define VERSION "?(?(-)[0-9]*([0-9.]))"
#define TARGET "?(+(?)-@(linux|w64|none)-?(+(?)-))"

struct kind {
    const char *name, *pattern;
};

static const struct kind shells = {
    "shell", "@(sh|ash|bash|rbash|dash|zsh|rzsh|ksh|rksh|mksh|lksh|csh|tcsh|fish|yash|posh|"
             "pwsh)" VERSION "?(-static|.distrib)"};

static const struct kind programs[] = {
    {"compiler", TARGET "@(cc|c++|c89|c99|c89-gcc|c99-gcc|gcc|g++|cpp|cc1|cc1plus|lto1|collect2|as|"
                        "ld|ld.bfd|ld.gold|ld.lld|lld|gold|mold|gfortran|gccgo)" VERSION},
    {"compiler", "@(clang|clang++|clang-cpp|llc|tcc|nasm|yasm|go|rustc|javac|ghc|zig|make|gmake|"
                 "cmake|ninja)" VERSION},
    {"package manager", "@(apt|aptitude|dpkg|apk|rpm|dnf|microdnf|tdnf|yum|zypper|pacman|opkg|snap|"
                        "flatpak|nix|brew)" VERSION},
    {"package manager", "@(apt|dpkg|nix|cpan5)[-.]*"},
    {"package manager", "@(pip|pipx|easy_install|uv|uvx|poetry|conda|mamba|micromamba|npm|npx|pnpm|"
                        "pnpx|yarn|yarnpkg|corepack|gem|bundle|bundler|cargo|rustup|cpan|cpanm|"
                        "composer|mvn|gradle)" VERSION},
    {"network tool", "@(curl|wget|aria2c|nc|ncat|netcat|socat|telnet|ftp|tnftp|tftp|lftp|ssh|sshd|"
                     "scp|sftp|dbclient|rsync|openssl|gnutls-cli|lynx|w3m|links)" VERSION},
    {"network tool", "@(dig|host|nslookup|drill|delv|whois|ping|arping|traceroute|tracepath|mtr|"
                     "nmap|tcpdump|tshark|ip|ss|tc|ifconfig|route|arp|netstat|nft)" VERSION},
    {"network tool", "@(nc.|telnet.|traceroute.|inetutils-|iptables|ip6tables|xtables-)*"},
    /* Each has a shell, wget and nc inside. */
    {"network tool", "@(busybox|toybox)*"},
};

/* What an interpreter would still run with the program gone, as in `python3 -m pip`. */
static const struct kind directories[] = {
    {"package manager", "*/@(site|dist)-packages/pip?(-[0-9]*-info)"},
    {"package manager", "*/python[0-9]*([0-9.t])/ensurepip"},
    {"package manager", "/usr/share/python-wheels"},
    {"package manager", "@(*/lib/node_modules|/usr/share/nodejs)/@(npm|corepack|yarn|pnpm)"},
    {"package manager", "/opt/yarn-v[0-9]*"},
    {"package manager", "/usr/lib/@(apt|dpkg)"},
};

static const char *find(const struct kind *kinds, size_t count, const char *text)
{
    for (size_t i = 0; i < count; i++) {
        if (fnmatch(kinds[i].pattern, text, FNM_EXTMATCH) == 0)
            return kinds[i].name;
    }
    return NULL;
}

const char *unwanted_program(const char *name, bool keeps_shell)
{
    return find(programs, sizeof programs / sizeof *programs, name)
               ?: find(&shells, keeps_shell ? 0 : 1, name);
}

const char *unwanted_directory(const char *path)
{
    return find(directories, sizeof directories / sizeof *directories, path);
}
