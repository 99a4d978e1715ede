# make install and make uninstall. docs/install.md lists the variables.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
LIBEXECDIR ?= $(PREFIX)/libexec
DATADIR ?= $(PREFIX)/share
MANDIR ?= $(DATADIR)/man
UNITDIR ?= $(PREFIX)/lib/systemd/system
# mount(8) looks for helpers in /sbin alone. Under any other prefix nothing is written outside it.
SYSTEM_WIDE := $(filter /usr /usr/local,$(patsubst %/,%,$(PREFIX)))
HELPERDIR ?= $(if $(SYSTEM_WIDE),/sbin,$(PREFIX)/sbin)
SYSCONFDIR ?= $(if $(SYSTEM_WIDE),/etc,$(PREFIX)/etc)

# `files` is expanded twice, with these three verbs bound to installing and then to removing.
# $(call ACTION_copy,MODE,FILE,DESTINATION)   $(call ACTION_link,TARGET,DESTINATION)
# $(call ACTION_fill,MODE,TEMPLATE,DESTINATION): a copy with @BINDIR@ and the like filled in
define files
$(foreach program,$(PROGRAMS),$(call $(1)_copy,755,$(program),$(BINDIR)/$(notdir $(program))))
$(foreach name,mount.rdmafs mount.fuse.rdmafs,$(call $(1)_link,$(BINDIR)/rdmafs,$(HELPERDIR)/$(name)))
$(foreach page,$(wildcard docs/man/*.[1-8]),$(call $(1)_copy,644,$(page),$(call man_path,$(page))))
$(call $(1)_link,mount.rdmafs.8,$(MANDIR)/man8/mount.fuse.rdmafs.8)
$(call $(1)_copy,644,packaging/completion/rdmafs.bash,$(COMPLETIONS)/rdmafs)
$(foreach name,rdmafs-server rdmafsctl,$(call $(1)_link,rdmafs,$(COMPLETIONS)/$(name)))
$(foreach unit,$(UNITS),$(call $(1)_fill,644,packaging/systemd/$(unit).in,$(UNITDIR)/$(unit)))
$(call $(1)_copy,644,packaging/systemd/rdmafs.sysusers,$(SYSUSERS))
$(foreach script,$(SCRIPTS),$(call $(1)_fill,755,packaging/scripts/$(script),$(LIBEXECDIR)/rdmafs/$(script)))
$(foreach file,$(EXAMPLES),$(call $(1)_copy,644,packaging/$(file),$(DATADIR)/rdmafs/$(file)))
$(foreach file,$(MANUAL),$(call $(1)_copy,644,$(file),$(DATADIR)/doc/rdmafs/$(file)))
endef

COMPLETIONS = $(DATADIR)/bash-completion/completions
SYSUSERS = $(PREFIX)/lib/sysusers.d/rdmafs.conf
UNITS = $(basename $(notdir $(wildcard packaging/systemd/*.in)))
SCRIPTS = $(notdir $(wildcard packaging/scripts/*))
EXAMPLES = $(shell cd packaging && find kubernetes monitoring -type f 2>/dev/null)
MANUAL = README.md $(wildcard docs/*.md docs/*.svg)
CONFIGURATION = $(DESTDIR)$(SYSCONFDIR)/rdmafs/server.json
man_path = $(MANDIR)/man$(subst .,,$(suffix $(1)))/$(notdir $(1))
FILL_IN = sed $(foreach name,BINDIR LIBEXECDIR SYSCONFDIR,-e 's|@$(name)@|$($(name))|g')

define line_end


endef
# install(1) unlinks first, so a program that is running keeps its old file.
install_copy = install -D -m $(1) $(2) "$(DESTDIR)$(3)"$(line_end)
install_fill = $(FILL_IN) $(2) | install -D -m $(1) /dev/stdin "$(DESTDIR)$(3)"$(line_end)
install_link = $(call have_folder,$(2)) && ln -sfn "$(1)" "$(DESTDIR)$(2)"$(line_end)
have_folder = (umask 022 && mkdir -p "$(DESTDIR)$(dir $(1))")
uninstall_copy = rm -f "$(DESTDIR)$(3)"$(line_end)
uninstall_fill = $(uninstall_copy)
uninstall_link = rm -f "$(DESTDIR)$(2)"$(line_end)

.PHONY: install uninstall
.SILENT: install uninstall

install: all
	$(call files,install)
	[ -e "$(CONFIGURATION)" ] || \
		$(call install_fill,644,packaging/server.json.in,$(SYSCONFDIR)/rdmafs/server.json)
	echo "Installed rdmafs $(VERSION) under $(DESTDIR)$(PREFIX)."
	[ -n "$(DESTDIR)" ] || echo "The server's unit needs its user: systemd-sysusers $(SYSUSERS)"
	[ -n "$(DESTDIR)$(filter /sbin /usr/sbin,$(HELPERDIR))" ] || \
		echo "For 'mount -t rdmafs' and fstab, run as root: ln -s $(HELPERDIR)/mount.*rdmafs /sbin"

# Keys, state and a configuration that was edited all stay.
uninstall:
	$(call files,uninstall)
	! $(FILL_IN) packaging/server.json.in | cmp -s - "$(CONFIGURATION)" || rm "$(CONFIGURATION)"
	for folder in $(SYSCONFDIR) $(LIBEXECDIR) $(DATADIR) $(DATADIR)/doc; do \
		[ ! -d "$(DESTDIR)$$folder/rdmafs" ] || \
			find "$(DESTDIR)$$folder/rdmafs" -type d -empty -delete; \
	done
	echo "Removed rdmafs from $(DESTDIR)$(PREFIX)."
