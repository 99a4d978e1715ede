# make deb: Debian packages in $(BUILD)/deb, built from a copy of the sources.

# The project has no address, so this one is in a domain that is reserved as invalid.
DEB_MAINTAINER ?= rdmafs <rdmafs@rdmafs.invalid>
DEB_VERSION ?= $(VERSION)
DEB_SOURCE = $(BUILD)/deb/source

.PHONY: deb

deb:
	@packaging/install-packages build deb
	@rm -rf $(BUILD)/deb
	@mkdir -p $(DEB_SOURCE)
	@tar -c --exclude=__pycache__ --anchored --exclude=$(BUILD) $(filter-out build,$(wildcard *)) | \
		tar -x -C $(DEB_SOURCE)
	@echo '$(DEB_VERSION)' >$(DEB_SOURCE)/.version
	@cp -R packaging/debian $(DEB_SOURCE)/debian
	@sed -i 's|@MAINTAINER@|$(DEB_MAINTAINER)|' $(DEB_SOURCE)/debian/control
	@printf 'rdmafs (%s) unstable; urgency=medium\n\n  * Built from source.\n\n -- %s  %s\n' \
		'$(DEB_VERSION)' '$(DEB_MAINTAINER)' \
		"$$(git log -1 --format=%cD 2>/dev/null || date -R)" >$(DEB_SOURCE)/debian/changelog
	@cd $(DEB_SOURCE) && env -u MAKEFLAGS -u MAKELEVEL -u BUILD -u PREFIX -u DESTDIR \
		dpkg-buildpackage --build=binary --no-sign
	@rm -rf $(DEB_SOURCE)
	@ls $(BUILD)/deb/*.deb
