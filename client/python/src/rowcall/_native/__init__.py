"""Router and Engine, over librowcall.so. The Linux wheel puts that library in this folder."""
