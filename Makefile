# The way in on a Debian 12 or 13 machine. README.md lists the targets.

BASE ?= HEAD
PREFIX ?= /usr/local
# Not every shell expands PREFIX=~/.local.
override PREFIX := $(patsubst ~/%,$(HOME)/%,$(PREFIX))
export ZEROSIM_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/0sim
export CARGO_TARGET_DIR ?= $(ZEROSIM_CACHE)/cargo

# Laid out like an installation, so that build/bin/0sim runs in place.
lib := build/lib/0sim
triple := x86_64-unknown-linux-gnu
programs := $(CARGO_TARGET_DIR)/$(triple)/release
tools := $(ZEROSIM_CACHE)/tools/bin
pytest := "$(tools)/pytest" $(PYTEST_ARGS)
parallel := --numprocesses=logical --maxprocesses=4
share := $(DESTDIR)$(PREFIX)/share
# With all that its pages refer to, at the same paths.
manual := README.md CHANGELOG.md LICENSES/* docs/* examples/*.nix examples/box/*.nix \
	examples/*/*.toml examples/policies/*.csv examples/studies/*.sh pkgs/guest/cbmm/prezero.patch \
	pkgs/zerosim/data/* pkgs/zerosim/monitoring/* $(shell find pkgs/kernel-0sim/src -name '*.rst')
manuals := "$(share)"/man/man1/0sim.1 "$(share)"/man/man1/0sim-*.1 \
	"$(share)"/bash-completion/completions/0sim "$(share)"/zsh/site-functions/_0sim \
	"$(share)"/fish/vendor_completions.d/0sim.fish

.PHONY: all deps test-deps claim rust kernel qemu guest platform node bochs demo test machines soak soak-appliance \
	soak-testing bench figures lint install uninstall deb clean

all: kernel qemu guest platform

deps:
	@scripts/deps.sh build

test-deps: deps
	@scripts/deps.sh test

# Cargo goes by file times, so it would take what another checkout has built for this one's.
claim:
	@grep -qsxF "$(CURDIR)" "$(CARGO_TARGET_DIR)/checkout" || { \
		find pkgs \( -name main.rs -o -name lib.rs \) -exec touch {} + && \
		mkdir -p "$(CARGO_TARGET_DIR)" && echo "$(CURDIR)" >"$(CARGO_TARGET_DIR)/checkout"; }

# Static, because the same files run here, in the platform and in the target.
rust: deps claim
	@RUSTFLAGS='-C target-feature=+crt-static' cargo build --locked --release --target $(triple)
	@install -CDm755 "$(programs)/0sim" build/bin/0sim

kernel: deps
	@pkgs/kernel-0sim/build.sh $(lib)/platform/bzImage

qemu: deps
	@pkgs/qemu/build.sh $(lib)/qemu

guest: rust
	@pkgs/guest/build.sh $(lib)/guest "$(programs)"

platform: rust
	@hosts/embedded/build.sh $(lib)/platform/root.squashfs build/bin/0sim

# The embedded platform with the rest of a server, for tests/appliance.
node: rust
	@hosts/embedded/build.sh build/node/root.squashfs build/bin/0sim tests/appliance/node

bochs: test-deps
	@tests/bochs/build.sh build/bochs

demo: all
	build/bin/0sim run --memory 256G -- free -h

test: all node bochs
	cargo test --locked --quiet
	$(pytest) $(parallel)

# Emulations of the machines that users have.
machines: all bochs
	$(pytest) $(parallel) -m machines

# Long runs, and the kernel's tests again under KASAN and lockdep. PYTEST_ARGS picks a part.
soak: all node bochs $(if $(PYTEST_ARGS),,soak-appliance soak-testing)
	@scripts/deps.sh soak
	$(pytest) $(parallel) -m soak

soak-appliance: all node test-deps soak-build-distribution
	ZEROSIM_TEST_KERNEL=build/distribution/bzImage $(pytest) $(parallel) tests/appliance

# Debian testing's systemd and QEMU are nearer to nixpkgs'.
soak-testing: all test-deps
	@ZEROSIM_DEBIAN=testing hosts/embedded/build.sh build/testing/root.squashfs build/bin/0sim tests/appliance/node
	ZEROSIM_TEST_NODE=build/testing/root.squashfs $(pytest) $(parallel) tests/appliance

# A test asks for one of these when it first needs it.
soak-build-debug soak-build-distribution: soak-build-%:
	@pkgs/kernel-0sim/build.sh build/$*/bzImage $*
soak-build-unpatched:
	@pkgs/kernel-0sim/build.sh --unpatched build/unpatched/bzImage distribution
soak-build-careless:
	@pkgs/kernel-0sim/build.sh --also tests/kernel/zbit/careless.patch build/careless/bzImage
soak-build-prezero:
	@pkgs/kernel-0sim/build.sh --instead pkgs/guest/cbmm/prezero.patch build/prezero/bzImage
soak-build-selftests:
	@tests/kernel/selftests/build.sh build/selftests

bench: all node test-deps
	@tests/bench/base.sh "$(BASE)" build/base
	$(pytest) -m bench --capture=no

figures: all test-deps
	@tests/bench/platforms/build.sh build/stock
	$(pytest) -m figures --capture=no

lint: test-deps claim
	PATH="$(tools):$$PATH" scripts/lint.sh

# Under sudo it takes the user's build as it is, rather than make another as root.
install: $(if $(and $(SUDO_USER),$(wildcard $(lib)/platform/root.squashfs)),,all)
	umask 022 && mkdir -p "$(DESTDIR)$(PREFIX)/lib"
	rsync -rlp --delete --chmod=a+rX,go-w $(lib) "$(DESTDIR)$(PREFIX)/lib/"
	install -Dm755 build/bin/0sim "$(DESTDIR)$(PREFIX)/bin/0sim"
	ln -sf -t "$(DESTDIR)$(PREFIX)/bin" ../lib/0sim/guest/bin/0sim-cbmm ../lib/0sim/guest/bin/0sim-extmem
	for file in $(manual); do install -Dm644 $$file "$(share)/doc/0sim/$$file" || exit; done
	rm -f $(manuals)
	umask 022 && build/bin/0sim internal manuals "$(share)"

uninstall:
	rm -rf "$(DESTDIR)$(PREFIX)/bin/0sim" "$(DESTDIR)$(PREFIX)/lib/0sim" "$(share)/doc/0sim"
	rm -f $(manuals) "$(DESTDIR)$(PREFIX)/bin/0sim-cbmm" "$(DESTDIR)$(PREFIX)/bin/0sim-extmem"

deb: all
	@pkgs/deb/build.sh build

clean:
	rm -rf build
