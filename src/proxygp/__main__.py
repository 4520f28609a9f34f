from proxygp.cli.main import main

main()
