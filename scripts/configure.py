"""The same as `yolotf configure`."""

from yolo.configure import main

if __name__ == "__main__":
    main()
