"""The benchmarks' inputs. Each is written once, by another process, into a folder of its own."""
