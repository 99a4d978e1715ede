# Each needs root, takes minutes, and tests a clone of what is committed.

.PHONY: test-packages test-systemd test-kubernetes

test-packages: NEEDS := deb
test-systemd: NEEDS := deb guest
test-kubernetes: NEEDS := kubernetes
test-packages test-systemd test-kubernetes: test-%:
	@packaging/install-packages build test deployment $(NEEDS)
	@/usr/bin/python3 -m pytest -v tests/deployment/test_$*.py $(PYTEST_FLAGS)
