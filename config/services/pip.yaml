# Reading from the index that your own pip is set to use, for pip and uv. Uploads are not allowed.
version: 1
agents:
  pip:
    registry:
      # `pip config` knows nothing of defaults. The default index keeps its files on a second host.
      command:
        - python3
        - -I
        - -S # an editable install's .pth file would put the workspace on the search path
        - -c
        - |
          import functools, os, site, sys
          venv = os.path.dirname(os.path.dirname(sys.executable))
          if os.path.exists(venv + "/pyvenv.cfg"):
              sys.prefix = sys.exec_prefix = venv
          sys.path += site.getsitepackages([sys.prefix, sys.base_prefix])
          sys.path.append(site.getusersitepackages())
          roots = tuple(os.fsdecode(root).rstrip("/") + "/"
                        for root in sys.stdin.buffer.read().split(b"\0")[:-1])
          @functools.lru_cache(None)
          def is_agents(path):
              parent = os.path.dirname(path)
              return ((os.path.realpath(path) + "/").startswith(roots) or
                      parent != path and is_agents(parent))
          # Postern refuses a printed path that an agent could write, before the code there has run.
          def check(event, arguments):
              path = (arguments[1] if event == "import" else
                      arguments[0] if event == "open" and arguments[1] else None)
              if isinstance(path, str) and is_agents(path):
                  print(path, flush=True)
                  os._exit(0)
          if sys.version_info < (3, 8):
              print("{error}=it is older than Python 3.8. Put a newer python3 first on PATH")
              sys.exit()
          sys.addaudithook(check)
          from pip._internal.commands import create_command
          from pip._internal.models.index import PyPI
          from pip._internal.configuration import get_configuration_files
          for paths in get_configuration_files().values():
              print(*paths, sep="\n")
          index = create_command("download").parse_args([])[0].index_url
          print(index)
          if index.rstrip("/") == PyPI.simple_url:
              print("https://" + PyPI.file_storage_domain)
      settings: [$PIP_CONFIG_FILE, $XDG_CONFIG_HOME/pip/pip.conf, ~/.config/pip/pip.conf,
                 ~/.pip/pip.conf, $VIRTUAL_ENV/pip.conf, $VIRTUAL_ENV/lib, $CONDA_PREFIX/lib]
      reach: host # an index's files lie beside its pages, not under them
    variables:
      PIP_INDEX_URL: "{registry}"
    files:
      # trusted-host lets pip use an http:// mirror. The gateway verifies an https:// one itself.
      .config/pip/pip.conf: |
        [global]
        disable-pip-version-check = true
        trusted-host = {registry_host}
      .config/uv/uv.toml: |
        index-url = "{registry}"
    sandbox:
      keep: [.cache/pip/, .cache/uv/]
      import:
        - paths: .config/pip/pip.conf
          only: ["*.require-virtualenv", "*.require-hashes", "*.only-binary", "*.no-binary",
                 "*.prefer-binary", "*.timeout", "*.retries", list.format]
